"""Sorts and selections, at lengths and values that take each path of the host driver's kernel."""

import pytest
import torch

from core.tests.support import assert_equal

pytestmark = pytest.mark.usefixtures("seeded")


def clustered(shape):
    """So wide a range that ranks lose bits, and so close together that they then tie."""
    values = torch.randint(3, shape) * (1 << 62) + torch.randint(50, shape)
    return torch.where(torch.rand(shape) < 0.5, values, values + torch.randint(1 << 12, shape))


def special(shape, dtype):
    values = torch.tensor([0.0, -0.0, torch.nan, -torch.nan, torch.inf, -torch.inf, 1e-40, -1, 1], dtype=dtype)
    return torch.where(torch.rand(shape) < 0.3, values[torch.randint(9, shape)], torch.randn(shape).to(dtype))


VALUES = {
    "clustered": clustered,
    "close doubles": lambda shape: torch.randint(-1, 2, shape) * (1 + torch.randint(99, shape).double() * 2**-52),
    "float64": lambda shape: special(shape, torch.float64),
    "float32": lambda shape: special(shape, torch.float32),
    "bfloat16": lambda shape: special(shape, torch.bfloat16),
    "int8": lambda shape: torch.randint(-128, 128, shape, dtype=torch.int8),
}


@pytest.mark.parametrize("shape", [(700, 1), (700, 9), (5, 1000), (1, 70000)])
@pytest.mark.parametrize("name", VALUES)
def test_sort_and_topk_are_stable(name, shape):
    x = VALUES[name](shape)
    for descending in (False, True):
        expected = x.sort(descending=descending, stable=True).indices
        assert_equal(x.npu().sort(descending=descending, stable=True).indices, expected)
        for count in (1, shape[1] // 200 + 1, (shape[1] + 2) // 3, (shape[1] + 1) // 2):
            values, indices = x.npu().topk(count, largest=descending)
            assert_equal(indices, expected[:, :count])
            assert_equal(values, x.gather(1, expected[:, :count]))


@pytest.mark.parametrize("length", [1, 2, 9, 100])
def test_medians_with_nan(length):
    x = torch.randn(50, length)
    x[torch.rand(x.shape) < 0.5 / length] = torch.nan
    assert_equal(x.npu().median(1).indices, x.median(1).indices)
    assert_equal(x.npu().median(1).values, x.median(1).values)
    assert_equal(x.npu().nanmedian(1).values, x.nanmedian(1).values)
