"""Unusual operands: CPU scalars, empty tensors and bool factors."""

import pytest
import torch
from torch import nn

import npukit  # noqa: F401
from core.tests.support import assert_equal, to_npu

pytestmark = pytest.mark.usefixtures("seeded")


def test_cpu_scalar_taken_from_the_middle_of_a_tensor():
    """Catches a 0-dim CPU operand read without its storage offset, or refused."""
    schedule = torch.tensor([100.0, 2.0, -4.0])
    x = to_npu(torch.tensor([1.0, 8.0]))
    assert_equal(x * schedule[1], torch.tensor([2.0, 16.0]))
    assert_equal(schedule[2] - x, torch.tensor([-5.0, -12.0]))
    assert_equal(torch.fmax(x, schedule[1]), torch.tensor([2.0, 8.0]))
    assert_equal(x.div_(schedule[2]), torch.tensor([-0.25, -2.0]))


def test_tensors_with_no_elements():
    """Catches empty tensors that crash a kernel, or leave its non-empty result unwritten."""
    layer = nn.Linear(4, 3).to("npu")
    out = layer(torch.empty(0, 4, device="npu")).relu()
    assert_equal(out, torch.empty(0, 3))
    out.sum().backward()
    assert_equal(layer.weight.grad, torch.zeros(3, 4))
    assert_equal(layer.bias.grad, torch.zeros(3))
    assert_equal(out.prod(0), torch.ones(3))
    left, right = torch.empty(2, 3, 0, device="npu"), torch.empty(2, 0, 5, device="npu")
    assert_equal(torch.baddbmm(torch.ones(2, 3, 5, device="npu"), left, right, beta=2), torch.full((2, 3, 5), 2.0))


def test_float_times_bool_stays_float():
    """Catches type promotion that follows the bool operand."""
    mask = to_npu(torch.tensor([True, False, True]))
    x, expected = to_npu(torch.tensor([-1e30, 2.5, 0.25])), torch.tensor([-1e30, 0.0, 0.25])
    assert_equal(x * mask, expected)
    assert_equal(mask * x, expected)
    x *= mask
    assert_equal(x, expected)
