"""Sizes and offsets past 2^31 elements. Pages that are never touched cost nothing, so the small case is quick."""

import pytest
import torch

import npukit  # noqa: F401

COUNT = 2**31 + 1000


def test_far_elements():
    x = torch.empty(COUNT, dtype=torch.uint8, device="npu")
    ends = x[:: COUNT - 1].fill_(3)
    x[torch.tensor([COUNT - 1], device="npu")] = 7
    assert (ends + 1).tolist() == [4, 8]
    assert x[-1:].expand(2).sum() == 14


@pytest.mark.large_memory
def test_sizes():
    x = torch.ones(COUNT, dtype=torch.uint8, device="npu")
    x[-2] = 9
    x.add_(1)
    assert (x.sum().item(), x.argmax().item()) == (2 * COUNT + 8, COUNT - 2)
    assert x.view(2, -1).amax(0)[-2:].tolist() == [10, 2]
