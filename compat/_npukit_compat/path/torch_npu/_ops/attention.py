"""Attention in the original's layouts and mask modes, through `scaled_dot_product_attention`."""

import itertools
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from npukit._decompositions.registry import widened
from torch_npu._ops.registry import operator, refuse

UNLIMITED = 2**31 - 1
BLOCK_SCORES = 1 << 22  # The statistics are found for this many at a time.
STATISTIC_WIDTH = 8

# Where batch, head and position are, once H is split into heads and channels.
ORDERS = {"BSH": (0, 2, 1), "SBH": (1, 2, 0), "BSND": (0, 2, 1), "BNSD": (0, 1, 2)}


def to_heads(x: Tensor, layout: str, heads: int) -> Tensor:
    if layout not in ORDERS:
        raise ValueError(f'input_layout is "{layout}". Choose {", ".join(ORDERS)} or TND.')
    torch._check(x.dim() == len(layout), lambda: f"The layout {layout} does not fit a tensor of sizes {x.shape}")
    return (x.unflatten(2, (heads, -1)) if "H" in layout else x).permute(*ORDERS[layout], 3)


def from_heads(x: Tensor, layout: str) -> Tensor:
    x = x.movedim((0, 1, 2), ORDERS[layout])
    return (x.flatten(2) if "H" in layout else x).contiguous()


@dataclass(frozen=True)
class Scoring:
    scale: float
    mask: Tensor | None  # True hides.
    mode: int
    before: int
    after: int

    def __post_init__(self) -> None:
        if self.mode not in range(5):
            raise NotImplementedError(f"npukit's attention does not implement sparse_mode {self.mode}. Choose 0 to 4.")

    def hidden(self, q: Tensor, k: Tensor, rows: slice = slice(None)) -> Tensor | None:
        queries, keys = q.size(2), k.size(2)
        if self.mask is None:
            return None
        if self.mode < 2:
            return self.mask.bool().expand(*self.mask.shape[:-2], queries, keys)[..., rows, :]
        ahead = torch.arange(keys, device=q.device) - torch.arange(queries, device=q.device)[rows, None]
        ahead = ahead if self.mode == 2 else ahead - (keys - queries)
        return (ahead > self.after) | (ahead < -self.before) if self.mode == 4 else ahead > 0

    def attend(self, q: Tensor, k: Tensor, v: Tensor, pse: Tensor | None = None, dropout: float = 0) -> Tensor:
        is_triangle = self.mode == 2 or (self.mode == 3 and bool(q.size(2) == k.size(2)))
        causal = is_triangle and self.mask is not None and pse is None
        hidden, bias = None if causal else self.hidden(q, k), None if pse is None else pse.to(q.dtype) * self.scale
        if hidden is not None:
            bias = ~hidden if bias is None else torch.where(hidden, -torch.inf, bias)
        grouped = bool(q.size(1) != k.size(1))
        return F.scaled_dot_product_attention(q, k, v, bias, dropout, causal, scale=self.scale, enable_gqa=grouped)

    @torch.no_grad()
    def statistics(self, q: Tensor, k: Tensor, pse: Tensor | None) -> tuple[Tensor, Tensor]:
        """Each row's greatest score, and its sum of exp(score - that)."""
        keys, peaks, sums = widened(k).repeat_interleave(q.size(1) // k.size(1), 1).mT, [], []
        step = max(BLOCK_SCORES // max(q.size(0) * q.size(1) * k.size(2), 1), 1)
        for block in range(max((q.size(2) + step - 1) // step, 1)):
            rows = slice(block * step, (block + 1) * step)
            scores = widened(q[:, :, rows]) @ keys
            scores = self.scale * (
                scores if pse is None else scores + pse.expand(*pse.shape[:-2], q.size(2), -1)[..., rows, :]
            )
            if (hidden := self.hidden(q, k, rows)) is not None:
                scores = scores.masked_fill(hidden, -torch.inf)
            peaks.append(scores.amax(-1, keepdim=True))
            sums.append((scores - peaks[-1].nan_to_num(neginf=0)).exp().sum(-1, keepdim=True))
        peak, total = (torch.cat(parts, 2).float().repeat(1, 1, 1, STATISTIC_WIDTH) for parts in (peaks, sums))
        return peak, total


def sequences(x: Tensor, ends: list[int] | None, name: str) -> list[Tensor]:
    """Of a packed [T, N, D], each as [1, N, S, D]."""
    if not ends or ends[-1] != x.size(0) or any(a > b for a, b in itertools.pairwise([0, *ends])):
        raise ValueError(f"With TND, {name} must be cumulative ends that rise to {x.size(0)}, but it is {ends}.")
    return [x[start:end].transpose(0, 1)[None] for start, end in itertools.pairwise([0, *ends])]


def split_heads(q: Tensor, k: Tensor, v: Tensor, layout: str, heads: int) -> list[Tensor]:
    query = to_heads(q, layout, heads)
    torch._check(query.size(1) == heads, lambda: f"The query has {query.size(1)} heads, not {heads}")
    return [query, *(to_heads(x, layout, k.size(-1) // query.size(3)) for x in (k, v))]


@operator(
    "(Tensor query, Tensor key, Tensor value, int head_num, str input_layout, Tensor? pse=None, "
    "Tensor? padding_mask=None, Tensor? atten_mask=None, float scale=1., float keep_prob=1., "
    f"int pre_tockens={UNLIMITED}, int next_tockens={UNLIMITED}, int inner_precise=0, int[]? prefix=None, "
    "SymInt[]? actual_seq_qlen=None, SymInt[]? actual_seq_kvlen=None, int sparse_mode=0, bool gen_mask_parallel=True, "
    "bool sync=False, str softmax_layout='', Tensor? sink=None, Tensor? dropout_mask=None, int seed=0, int offset=0) "
    "-> (Tensor, Tensor, Tensor, Tensor, int, int, int)",
    multiplies=True,
)
def npu_fusion_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    head_num: int,
    input_layout: str,
    pse: Tensor | None = None,
    padding_mask: Tensor | None = None,
    atten_mask: Tensor | None = None,
    scale: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = UNLIMITED,
    next_tockens: int = UNLIMITED,
    inner_precise: int = 0,
    prefix: list[int] | None = None,
    actual_seq_qlen: list[int] | None = None,
    actual_seq_kvlen: list[int] | None = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
    softmax_layout: str = "",
    sink: Tensor | None = None,
    dropout_mask: Tensor | None = None,
    seed: int = 0,
    offset: int = 0,
) -> tuple[Tensor, Tensor, Tensor, Tensor, int, int, int]:
    """Scaled dot-product attention with `head_num` query heads. Keys and values may have fewer heads.

    `input_layout` is "BSH", "SBH", "BSND", "BNSD" or "TND", for batch B, sequence S, heads N, head size D and H = N *
    D. TND packs sequences, whose cumulative ends are `actual_seq_qlen` and `actual_seq_kvlen`. `pse` is a bias that is
    added to the scores before `scale`, and `keep_prob` is 1 minus the dropout probability.

    Without `atten_mask`, nothing is masked. With it, `sparse_mode` 0 and 1 mask where it is True. Mode 2 is causal from
    the top left, 3 is causal from the bottom right, and 4 is a band around that diagonal, from `pre_tockens` keys
    before it to `next_tockens` after.

    Returns the output, the softmax's row maxima and row sums, an empty tensor, and 0 for each of the original's seed,
    offset and mask length. `inner_precise`, `gen_mask_parallel`, `sync` and `softmax_layout` are ignored. Other modes,
    `padding_mask`, `prefix`, `sink`, `dropout_mask`, `seed`, `offset`, and `pse` with TND raise `NotImplementedError`.
    """
    refuse(
        "npu_fusion_attention",
        padding_mask=padding_mask,
        prefix=prefix or None,
        sink=sink,
        dropout_mask=dropout_mask,
        seed=seed,
        offset=offset,
    )
    if not 0 < keep_prob <= 1:
        raise ValueError(f"keep_prob is {keep_prob}. Choose above 0, up to 1.")

    def run(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> list[Tensor]:
        scoring = Scoring(scale, mask, sparse_mode, pre_tockens, next_tockens)
        return [scoring.attend(q, k, v, pse, 1 - keep_prob), *scoring.statistics(q, k, pse)]

    if input_layout != "TND":
        out, peak, total = run(*split_heads(query, key, value, input_layout, head_num), mask=atten_mask)  # type: ignore[misc]
        return from_heads(out, input_layout), peak, total, query.new_empty(0), 0, 0, 0
    refuse("npu_fusion_attention, with TND,", pse=pse)
    queries, parts = sequences(query, actual_seq_qlen, "actual_seq_qlen"), []
    for q, k, v in zip(
        queries, *(sequences(x, actual_seq_kvlen, "actual_seq_kvlen") for x in (key, value)), strict=True
    ):
        parts.append(run(q, k, v, None if atten_mask is None else atten_mask[..., : q.size(2), : k.size(2)]))
    out, peak, total = (torch.cat([x[0].transpose(0, 1) for x in kind]) for kind in zip(*parts, strict=True))
    return out, peak, total, query.new_empty(0), 0, 0, 0


@operator(
    "(Tensor query, Tensor key, Tensor value, *, Tensor? atten_mask=None, int num_heads=1, float scale_value=1., "
    f"int pre_tokens={UNLIMITED}, int next_tokens=0, str input_layout='BSH', int num_key_value_heads=0, "
    "int sparse_mode=0) -> Tensor",
    multiplies=True,
)
def npu_prompt_flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    atten_mask: Tensor | None = None,
    num_heads: int = 1,
    scale_value: float = 1.0,
    pre_tokens: int = UNLIMITED,
    next_tokens: int = 0,
    input_layout: str = "BSH",
    num_key_value_heads: int = 0,
    sparse_mode: int = 0,
) -> Tensor:
    """Attention for a prompt, which returns only the output.

    Layouts and masks are those of `npu_fusion_attention`, without TND. `scale_value` multiplies the scores, and
    `pre_tokens` and `next_tokens` bound the band of `sparse_mode` 4. `num_key_value_heads`, unless it is 0, must match
    the key.
    """
    q, k, v = split_heads(query, key, value, input_layout, num_heads)
    torch._check(
        num_key_value_heads in (0, k.size(1)), lambda: f"The key has {k.size(1)} heads, not {num_key_value_heads}"
    )
    return from_heads(
        Scoring(scale_value, atten_mask, sparse_mode, pre_tokens, next_tokens).attend(q, k, v), input_layout
    )
