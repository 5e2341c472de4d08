"""Attention over caches: static ones with a mask, and packed or paged ones with lengths."""

import itertools

import pytest
import torch
import torch.nn.functional as F

import npukit
from core.tests.support import PROFILE, assert_close

HAS_KERNELS = PROFILE in ("", "discrete")
PAGE = 16


def attend(query, key, value, seen):
    """For one sequence, with its tokens first. A query that sees no key gives zeros."""
    heads = [tensor.double().transpose(0, 1) for tensor in (query, key, value)]
    return F.scaled_dot_product_attention(*heads, seen, enable_gqa=True).transpose(0, 1).float()


def flash_forward(query, key, value, query_lengths, key_bounds, most_keys, causal, **options):
    bounds = torch.tensor([0, *itertools.accumulate(query_lengths)], dtype=torch.int32).npu()
    operands = (query.npu(), key.npu(), value.npu(), bounds, key_bounds, max(query_lengths), most_keys)
    return torch.ops.aten._flash_attention_forward(*operands, 0.0, causal, False, **options)[0]


@pytest.mark.parametrize("hidden", [-torch.inf, torch.finfo(torch.float32).min])
@pytest.mark.parametrize("spans", [[(0, 37)], [(5, 300), (5, 301)], [(0, 20), (20, 290), (290, 291), (0, 0)] * 4])
def test_a_mask_hides_the_ends_of_a_cache(hidden, spans):
    torch.manual_seed(0)
    query, key, value = torch.randn(1, 4, len(spans), 8), torch.randn(1, 2, 700, 8), torch.randn(1, 2, 700, 8)
    mask = torch.full((len(spans), 700), hidden)
    for row, (first, end) in zip(mask, spans, strict=True):
        row[first:end] = torch.randn(end - first)
    expected = F.scaled_dot_product_attention(query, key, value, mask, enable_gqa=True)
    if HAS_KERNELS and (0, 0) not in spans:  # The host driver does not read them.
        key[:, :, 301:] = value[:, :, 301:] = torch.nan
    result = F.scaled_dot_product_attention(query.npu(), key.npu(), value.npu(), mask.npu(), enable_gqa=True)
    assert_close(result, expected)


@pytest.mark.parametrize("query_lengths", [[1, 1, 1], [3, 0, 2], [40, 1, 7]])
@pytest.mark.parametrize(("causal", "left"), [(False, -1), (True, -1), (True, 9)])
@pytest.mark.parametrize("is_paged", [False, True])
def test_sequences_have_keys_of_their_own(query_lengths, causal, left, is_paged):
    schema = str(torch.ops.aten._flash_attention_forward.default._schema)
    is_paged = is_paged and "block_table" in schema  # Older releases have only packed keys.
    torch.manual_seed(0)
    key_lengths = [45, 16, 5]
    query = torch.randn(sum(query_lengths), 6, 8)
    keys, values = ([torch.randn(length, 2, 8) for length in key_lengths] for _ in range(2))
    npukit.reset_counts()
    if is_paged:
        table = torch.tensor([[4, 0, 2], [5, -1, 99], [3, 3, 3]], dtype=torch.int32)
        cache = torch.full((2, 6, PAGE, 2, 8), torch.nan)
        for pages, key, value in zip(table, keys, values, strict=True):
            places = torch.arange(len(key))
            cache[:, pages[places // PAGE], places % PAGE] = torch.stack([key, value])
        paging = {"seqused_k": torch.tensor(key_lengths).int().npu(), "block_table": table.npu()}
        result = flash_forward(query, *cache, query_lengths, None, 48, causal, window_size_left=left, **paging)
    else:
        bounds = torch.tensor([0, *itertools.accumulate(key_lengths)]).int().npu()
        packed = (torch.cat(keys), torch.cat(values))
        result = flash_forward(query, *packed, query_lengths, bounds, 45, causal, window_size_left=left)
    expected = []
    for own, key, value in zip(query.split(query_lengths), keys, values, strict=True):
        seen = torch.ones(len(own), len(key), dtype=torch.bool)
        seen = seen.tril(len(key) - len(own)) if causal else seen
        seen = seen.triu(len(key) - len(own) - left) if left >= 0 else seen
        expected.append(attend(own, key, value, seen))
    assert_close(result, torch.cat(expected))
    assert npukit.fallback_counts() == {}
    assert ("paged_attention" in npukit.launch_counts()) == (HAS_KERNELS and max(query_lengths) < 40)


def test_a_sequence_past_the_keys_is_an_error():
    x = torch.ones(4, 1, 8)
    with pytest.raises(RuntimeError, match="reaches past the keys"):
        flash_forward(x, x, x, [4], torch.tensor([0, 5]).int().npu(), 5, False).cpu()


@pytest.mark.parametrize("lengths", [[1100] + [1] * 15, [1100] * 4])
def test_long_sequences_are_not_all_padded_at_once(lengths):
    torch.manual_seed(0)
    query, key, value = torch.randn(3, sum(lengths), 1, 4)
    bounds = torch.tensor([0, *itertools.accumulate(lengths)]).int().npu()
    torch.npu.reset_peak_memory_stats()
    result = flash_forward(query, key, value, lengths, bounds, 1100, False)
    assert torch.npu.max_memory_allocated() - torch.npu.memory_allocated() < 64 << 20
    parts = zip(*(tensor.split(lengths) for tensor in (query, key, value)), strict=True)
    assert_close(result, torch.cat([attend(*part, None) for part in parts]))
