"""A bad argument raises an error that names the cause, and the device works afterwards."""

import pytest
import torch
import torch.nn.functional as F

import npukit  # noqa: F401
from core.tests.support import assert_equal, to_npu

pytestmark = pytest.mark.usefixtures("seeded", "device_works_afterwards")

BAD_INDEX = {
    "index_select": lambda x, i: x.index_select(0, i),
    "embedding": lambda x, i: F.embedding(i, x),
    "index": lambda x, i: x[i],
    "gather": lambda x, i: x.gather(0, i[None]),
    "scatter": lambda x, i: x.scatter_(0, i[None], 0),
    "index_put": lambda x, i: x.index_put_((i,), x.new_zeros(())),
    "index_add": lambda x, i: x.index_add_(0, i, x[:2] * 0),
    "nll_loss_forward": lambda x, i: F.nll_loss(x.t()[:2], i),
}


@pytest.mark.parametrize("name", BAD_INDEX)
def test_an_index_out_of_range_names_the_op(name):
    x = torch.ones(10, 4, device="npu")
    with pytest.raises(IndexError, match=f"{name}\\w* on npu:0: index 12 is out of range for a dimension of size 10"):
        BAD_INDEX[name](x, torch.tensor([9, 12], device="npu")).cpu()
    assert x[:9].min() == 1


def test_embedding_index_out_of_range_raises():
    """Catches an index out of range that quietly gives zeros."""
    table = torch.randn(5, 4)
    for bad in (5, -1):
        with pytest.raises((IndexError, RuntimeError), match=r"index -?\d is out of range"):
            F.embedding(to_npu(torch.tensor([1, bad])), to_npu(table)).cpu()
    assert_equal(F.embedding(to_npu(torch.tensor([4, 0])), to_npu(table)), table[[4, 0]])


@pytest.mark.parametrize(
    ("offsets", "message"),
    [([0, 2, 1], "must not decrease"), ([0, -1, 2], "must not decrease"), ([0.0, 2.0], "must be int32 or int64")],
)
def test_bad_offsets_of_bags_raise(offsets, message):
    with pytest.raises(RuntimeError, match=message):
        F.embedding_bag(torch.arange(3).npu(), torch.randn(5, 1).npu(), torch.tensor(offsets).npu()).cpu()


def test_other_errors_of_queued_work():
    x = torch.arange(3, device="npu")
    with pytest.raises(RuntimeError, match="remainder on npu:0: ZeroDivisionError"):
        (x % x).cpu()
    with pytest.raises(RuntimeError, match="multinomial on npu:0: invalid multinomial distribution"):
        torch.multinomial(x * 0.0, 1).cpu()


MIXED = {
    "add": lambda x, y: x + y,
    "add_": lambda x, y: x.add_(y),
    "mm": torch.mm,
    "linear": F.linear,
    "cat": lambda x, y: torch.cat([x, y]),
    "where": lambda x, y: torch.where(x > 0, x, y),
    "masked_fill": lambda x, y: x.masked_fill(y > 0, 1),
    "embedding": lambda x, y: F.embedding(x.long(), y),
    "gather": lambda x, y: x.gather(0, y.long()),
    "layer_norm": lambda x, y: F.layer_norm(x, (2,), y[0]),
    "conv": lambda x, y: F.conv2d(x[None], y[None, None]),
}


@pytest.mark.parametrize("name", MIXED)
def test_mixed_devices_give_the_usual_message(name):
    here, there = torch.ones(2, 2, device="npu"), torch.ones(2, 2)
    for pair in ((here, there), (there, here)):
        with pytest.raises(RuntimeError, match=r"Expected all tensors to be on the same device|should be the same"):
            MIXED[name](*pair)


def test_a_storage_that_was_shrunk_is_not_read():
    x = torch.ones(1000, device="npu")
    x.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="needs 4000 bytes, but its storage has been resized to 0"):
        x + 1


def test_there_is_no_second_device():
    for use in (lambda: torch.ones(1, device="npu:1"), lambda: torch.npu.set_device(1), lambda: torch.npu.Stream(1)):
        with pytest.raises(RuntimeError, match="There is no npu:1, as the device count is 1"):
            use()
    assert torch.npu.current_device() == 0
