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


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", ["erf", "erfc", "lgamma"])
def test_special_functions_over_their_whole_range(name, dtype):
    x = torch.cat([torch.linspace(-6, 9 if dtype == torch.float32 else 26, 20001), torch.logspace(-30, 0, 999)]).to(
        dtype
    )
    expected = torch.tensor(
        [getattr(math, name)(value) if value % 1 else 0 for value in x.tolist()], dtype=torch.float64
    )
    error = (getattr(x.npu(), name)().cpu() - expected).abs()[x % 1 != 0]
    scale = expected.abs().clamp(min=1 if name == "lgamma" else 0)[x % 1 != 0]
    assert (error / scale).max() <= 8 * torch.finfo(dtype).eps


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_fmod_is_exact_beside_multiples_of_the_divisor(dtype):
    divisors = torch.randn(9000, dtype=dtype)
    multiples = (torch.randn(9000, dtype=dtype) * torch.logspace(0, 18, 9000, dtype=dtype)).round() * divisors
    x = torch.cat([multiples, multiples.nextafter(multiples * 2), multiples.nextafter(multiples / 2)])
    y = divisors.repeat(3)
    assert x.npu().fmod(y.npu()).tolist() == list(map(math.fmod, x.tolist(), y.tolist()))


@pytest.mark.parametrize(
    ("batches", "rows", "depth", "columns"), [(999, 3, 3, 3), (70, 17, 32, 31), (1, 5000, 2, 5), (3, 9, 9001, 20)]
)
def test_narrow_products(batches, rows, depth, columns):
    a = torch.randint(-4, 5, (batches, rows, depth)).float()
    b = torch.randint(-4, 5, (batches, depth, columns)).float()
    for left in (a, a.mT.contiguous().mT):
        assert torch.equal((left.npu() @ b.npu()).cpu(), a @ b)
