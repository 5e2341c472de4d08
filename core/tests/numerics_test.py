"""Extreme values: large integers, NaN, overflow and denormals."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import npukit  # noqa: F401
from core.tests.support import assert_close, assert_equal, output_of, to_npu

pytestmark = pytest.mark.usefixtures("seeded")


def test_integer_division_of_large_and_negative_values():
    """Catches integer division and remainder computed in floating point, or rounded towards zero."""
    values = [sign * size for size in (7, 2**24 + 3, 2**31 + 5, 2**53 + 1, 2**62 + 9) for sign in (1, -1)]
    x = to_npu(torch.tensor(values))
    for divisor in (3, -13):
        for operand in (divisor, torch.full_like(x, divisor)):
            assert (x % operand).tolist() == [value % divisor for value in values]
            assert (x // operand).tolist() == [value // divisor for value in values]


def test_nan_wins_max_and_argmax():
    """Catches reductions that skip NaN."""
    x = torch.randn(3, 1001)
    x[0, 0] = x[1, 517] = x[2, 1000] = math.nan
    x, positions = to_npu(x), torch.tensor([0, 517, 1000])
    for values in (x.amax(1), x.amin(1), x.max(1).values, torch.stack([row.max() for row in x])):
        assert_equal(values, torch.full((3,), math.nan))
    for indices in (x.argmax(1), x.argmin(1), x.min(1).indices, x.t().contiguous().argmax(0)):
        assert_equal(indices, positions)


def test_half_precision_reductions_accumulate_in_float32():
    """Catches sums kept in half precision, which stop growing or overflow."""
    for dtype in (torch.bfloat16, torch.float16):
        x = torch.full((32768, 3), 1.0, dtype=dtype, device="npu")
        for data, dim in [(x, 0), (x.t().contiguous(), 1)]:
            assert_equal(data.sum(dim), torch.full((3,), 32768.0, dtype=dtype))
            assert_equal((data * 64).mean(dim), torch.full((3,), 64.0, dtype=dtype))
        assert_equal(x[:8192, 0].softmax(0), torch.full((8192,), 2.0**-13, dtype=dtype))


def test_activations_saturate_on_large_inputs():
    """Catches formulas whose inner exponential overflows to give NaN."""
    x = torch.tensor([-3000.0, -95.0, -12.0, 12.0, 47.0, 95.0, 3000.0]).repeat(5)
    for dtype, tol in [(torch.float32, 1e-4), (torch.bfloat16, 1e-2)]:
        for activation in (nn.GELU(approximate="tanh"), torch.tanh, F.softplus, F.mish, F.silu, F.logsigmoid):
            assert_close(activation(to_npu(x.to(dtype))), activation(x.to(dtype)), tol)


def test_flushing_denormals_on_the_cpu_changes_no_launch():
    # In a new process, whose threads start while the mode is on. Small launches run in the caller.
    program = """
        tiny = torch.full((1 << 22,), 1e-40).npu()
        assert torch.set_flush_denormal(True)
        results = []
        for x in (tiny[:16], tiny):
            torch.npu.synchronize()
            results += [x * 2, x.view(-1, 4) @ torch.ones(4, 4, device="npu")]
        assert torch.tensor([1e-38]).div(4).item() == 0, "the CPU must keep its mode"
        print(*(int(result.view(torch.int32).count_nonzero()) for result in results))
    """
    assert output_of(program).split() == ["16", "16", str(1 << 22), str(1 << 22)]
