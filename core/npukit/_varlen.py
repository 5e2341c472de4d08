"""The forward pass of `torch.nn.attention.varlen.varlen_attn`: packed queries, over packed keys or a paged cache."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from _npukit import runtime
from npukit._decompositions import registry

# With more queries in a sequence, it pays to gather its keys and to share them among the queries.
MOST_QUERIES_IN_PLACE = 16
MOST_PADDING = 4  # Unless padding would multiply the queries by more than this.
MOST_SCORES_IN_MASK = 1 << 22  # Or else those of one sequence.


@dataclass(frozen=True)
class Keys:
    """Sequence n has `lengths[n]` keys from `starts[n]` on. Key s is at `key[pages[n, s // size], s % size]`."""

    key: Tensor
    value: Tensor
    pages: Tensor
    starts: Tensor
    lengths: Tensor

    def of(self, sequences: slice) -> "Keys":
        return Keys(self.key, self.value, self.pages[sequences], self.starts[sequences], self.lengths[sequences])


def _packed_keys(key: Tensor, value: Tensor, bounds: Tensor, used: Tensor | None) -> Keys:
    starts = bounds[:-1]
    lengths = bounds.diff() if used is None else used
    fits = (starts >= 0) & (starts + lengths <= key.size(0))
    torch.ops.aten._assert_async.msg(fits.all(), "varlen_attn got a sequence that reaches past the keys")
    return Keys(key[None], value[None], starts.new_zeros(len(starts), 1), starts, lengths)


def _paged_keys(key: Tensor, value: Tensor, pages: Tensor, lengths: Tensor) -> Keys:
    count, size = key.shape[:2]
    is_unused = torch.arange(pages.size(1), device=pages.device) * size >= lengths[:, None]
    fits = (is_unused | ((pages >= 0) & (pages < count))) & (lengths[:, None] <= pages.size(1) * size)
    torch.ops.aten._assert_async.msg(fits.all(), "varlen_attn got a sequence whose block_table lacks one of its pages")
    return Keys(key, value, pages.int(), torch.zeros_like(lengths), lengths)


def _spans(keys: Keys, owners: Tensor, later: Tensor, left: int, right: int) -> Tensor:
    """The first key of each query, and the end of its keys. A sequence's last query lies at its last key."""
    lengths = keys.lengths[owners]
    diagonal = lengths - 1 - later
    first = (diagonal - left).clamp(min=0) if left >= 0 else torch.zeros_like(lengths)
    end = lengths.minimum(diagonal + right + 1) if right >= 0 else lengths
    return (torch.stack([first, end], 1) + keys.starts[owners, None]).int()


def _attend_padded(
    query: Tensor, starts: Tensor, keys: Keys, spans: Tensor, longest: tuple[int, int], scale: float
) -> tuple[Tensor, Tensor]:
    """Pads each sequence to the longest, for ordinary attention. The results have a row for each padded query."""
    queries, places = (torch.arange(length, device=query.device) for length in longest)
    rows = (starts[:, None] + queries).clamp(max=query.size(0) - 1)
    is_filled = places < keys.lengths[:, None]
    positions = torch.where(is_filled, keys.starts[:, None] + places, 0)
    size = keys.key.size(1)
    pages = torch.where(is_filled, keys.pages.gather(1, positions // size), 0)
    # What has not been filled may be NaN.
    key, value = (
        torch.where(is_filled[..., None, None], cache[pages, positions % size], 0).transpose(1, 2)
        for cache in (keys.key, keys.value)
    )
    first, end = (spans[rows] - keys.starts[:, None, None]).split(1, 2)
    mask = torch.where((places >= first) & (places < end), 0, -torch.inf).to(query.dtype)
    attend = torch.ops.aten._scaled_dot_product_fused_attention_overrideable
    out, log_sums, *_ = attend(query[rows].transpose(1, 2), key, value, mask[:, None], scale=scale)
    return out.transpose(1, 2), log_sums.transpose(1, 2)


def _check(query: Tensor, key: Tensor, value: Tensor, is_paged: bool) -> None:
    fits = (
        query.dim() == 3
        and key.dim() == (4 if is_paged else 3)
        and key.shape[:-1] == value.shape[:-1]
        and key.size(-1) == query.size(-1)
        and key.numel() > 0
        and query.size(1) % key.size(-2) == 0
    )
    if not fits:
        sizes = ", ".join(str(list(tensor.shape)) for tensor in (query, key, value))
        raise ValueError(f"varlen_attn cannot take a query, key and value of sizes {sizes}")
    if not query.dtype == key.dtype == value.dtype or query.dtype not in (torch.float32, torch.float16, torch.bfloat16):
        raise TypeError("varlen_attn takes a query, key and value that are all float32, float16 or bfloat16")


def _forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    query_bounds: Tensor | None,
    key_bounds: Any,
    most_queries: int,
    most_keys: int,
    dropout: float,
    is_causal: bool,
    return_debug_mask: bool,
    *,
    scale: float | None = None,
    window_size_left: int | None = None,
    window_size_right: int | None = None,
    seqused_k: Any = None,
    alibi_slopes: Tensor | None = None,
    block_table: Tensor | None = None,
    num_splits: int | None = None,
) -> tuple[Tensor, ...]:
    if query_bounds is None or dropout or return_debug_mask or alibi_slopes is not None:
        raise NotImplementedError(
            "_flash_attention_forward on npu serves varlen_attn: it needs cum_seq_q, and has no dropout, debug mask or "
            "alibi_slopes. Use scaled_dot_product_attention."
        )
    if not runtime.describe_driver()["programs"]:
        raise NotImplementedError("varlen_attn has no CPU kernel to fall back to. It needs a driver with programs.")
    _check(query, key, value, block_table is not None)
    if block_table is None:
        keys = _packed_keys(key, value, key_bounds, seqused_k)
    else:
        keys = _paged_keys(key, value, block_table, key_bounds.diff() if seqused_k is None else seqused_k)
    sequences = len(query_bounds) - 1
    if not len(keys.lengths) == len(keys.pages) == sequences:
        raise ValueError(f"varlen_attn got {sequences} sequences of queries, and another number of keys or of pages")
    fits = (query_bounds.diff() <= most_queries) & (keys.lengths <= most_keys)
    torch.ops.aten._assert_async.msg(fits.all(), "varlen_attn got a sequence that is longer than max_q or max_k")

    count, heads, features = query.shape
    tokens = torch.arange(count, device=query.device)
    owners = torch.bucketize(tokens, query_bounds[1:-1].long(), right=True)
    left = -1 if window_size_left is None else window_size_left
    right = 0 if is_causal else -1 if window_size_right is None else window_size_right
    spans = _spans(keys, owners, query_bounds[1:][owners] - 1 - tokens, left, right)
    scale = features**-0.5 if scale is None else scale
    out = query.new_empty(count, heads, value.size(-1))
    log_sums = query.new_empty(heads, count, dtype=torch.float32)
    is_done = count == 0 or (
        (most_queries <= MOST_QUERIES_IN_PLACE or sequences * most_queries > MOST_PADDING * count)
        and torch.ops.npukit._try_paged_attention(
            out, log_sums.t(), query, keys.key, keys.value, keys.pages[owners], spans, scale
        )
    )
    if not is_done:
        longest = (most_queries, max(most_keys, 1))
        step = max(MOST_SCORES_IN_MASK // (longest[0] * longest[1]), 1)
        places = (tokens - query_bounds[owners]).clamp(max=most_queries - 1)
        for first in range(0, sequences, step):
            some = slice(first, first + step)
            padded_out, padded_sums = _attend_padded(
                query, query_bounds[:-1][some], keys.of(some), spans, longest, scale
            )
            inside = (owners - first).clamp(0, len(padded_out) - 1)
            is_here = inside == owners - first
            out = torch.where(is_here[:, None, None], padded_out[inside, places], out).contiguous()
            log_sums = torch.where(is_here, padded_sums[inside, places].t(), log_sums).contiguous()
    random_state = query.new_zeros(2, dtype=torch.int64).view(torch.uint64)
    return out, log_sums, random_state, query.new_empty((), dtype=torch.uint64), query.new_empty(0)


def register() -> None:
    """Makes it the npu kernel of the op that `varlen_attn` calls."""
    registry.decomposition("_flash_attention_forward")(_forward)
