"""Ops that read or write through a tensor of indices."""

import pytest
import torch
import torch.nn.functional as F

import npukit  # noqa: F401
from core.tests.support import assert_equal, to_npu

pytestmark = pytest.mark.usefixtures("seeded", "device_works_afterwards")


def test_index_put_accumulates_duplicate_indices():
    """Catches scattered additions to one place that overwrite each other."""
    slots = torch.randint(0, 5, (50_000,))
    expected = 1 + torch.bincount(slots, minlength=6).float()[:, None] * torch.tensor([1.0, 2.0])

    table = torch.ones(6, 2, device="npu")
    table.index_put_((to_npu(slots),), to_npu(torch.tensor([1.0, 2.0]).repeat(50_000, 1)), accumulate=True)
    assert_equal(table, expected)


@pytest.mark.parametrize("dtypes", [(torch.int64, torch.int16), (torch.uint8, torch.int32)])
def test_bags_promote_their_indices_and_offsets(dtypes):
    indices, offsets = torch.arange(3, dtype=dtypes[0]).npu(), torch.tensor([0, 2], dtype=dtypes[1]).npu()
    assert F.embedding_bag(indices, torch.arange(5.0)[:, None].npu(), offsets).tolist() == [[0.5], [2]]
