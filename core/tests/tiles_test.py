"""Ops at sizes and in layouts where the host driver, or the op itself, takes a path for speed."""

import operator

import pytest
import torch
import torch.nn.functional as F

from core.tests.support import check

pytestmark = pytest.mark.usefixtures("seeded")

EXACT = {"rtol": 0, "atol": 0}
LOOSE = {"rtol": 1e-4, "atol": 1e-4}


def whole_numbers(*sizes, dtype=torch.float32):
    """Their sums are exact in any order."""
    return torch.randint(-4, 5, sizes).to(dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int32])
@pytest.mark.parametrize("shape", [(300, 33), (70, 1100), (2, 2500), (1100, 70)])
def test_reductions_of_rows_with_gaps(shape, dtype):
    x = whole_numbers(shape[0], shape[1] + 3, dtype=dtype)[:, 1:-2]
    for dim in (0, 1):
        check(lambda x, dim=dim: (x.sum(dim), x.amax(dim), x.amin(dim), x.cumsum(dim), *x.cummax(dim)), x, **EXACT)
        check(lambda x, dim=dim: x.float().norm(1, dim), x, **EXACT)


def test_extremes_keep_a_nan_from_any_place():
    x = torch.randn(150, 150).fill_diagonal_(torch.nan)
    check(lambda x: (x.amax(1), x.amin(1), x.cummax(1).values, x.cummin(1).values), x, **EXACT)


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int8])
@pytest.mark.parametrize("length", [1, 63, 64, 65, 321, 20_000])
def test_arithmetic_on_bytes(length, dtype):
    a, b = torch.randint(2 if dtype == torch.bool else 256, (2, 3, length)).to(dtype)
    ops = [operator.add, operator.and_, operator.or_, operator.xor, torch.minimum, torch.logical_and]
    for op in ops + [operator.sub] * (dtype != torch.bool):
        check(lambda a, b, op=op: (op(a, b), op(a, b[:, :1]), op(a[0], ~b)), a, b)


@pytest.mark.parametrize(("size", "padding", "stride", "dilation"), [(3, 1, 1, 1), (5, 4, 1, 2), (3, 1, 2, 1)])
def test_folding_wide_images(size, padding, stride, dilation):
    x = whole_numbers(2, 20, 19, 37).requires_grad_()
    check(lambda x: F.unfold(x, size, dilation, padding, stride), x, **LOOSE)


@pytest.mark.parametrize("width", [7, 200, 300])
def test_adding_rows_at_indices(width):
    index = torch.randint(50, (3000,))
    check(
        lambda x, index, rows: x.index_add(0, index, rows), whole_numbers(50, width), index, whole_numbers(3000, width)
    )


@pytest.mark.parametrize("p", [1, 2, 3, torch.inf])
@pytest.mark.parametrize("rows", [1, 2, 70])
def test_distances_between_many_rows(rows, p):
    x = torch.randn(rows, 9, requires_grad=True)
    check(lambda x: torch.pdist(x, p), x, **LOOSE)
    check(lambda x, y: torch.cdist(x, y, p, "donot_use_mm_for_euclid_dist"), x, torch.randn(45, 9), **LOOSE)


@pytest.mark.parametrize("spatial", [(5, 6), (3, 4, 5)])
def test_sampling_many_channels(spatial):
    x = torch.randn(2, 19, *spatial, requires_grad=True)
    grid = torch.randn(2, *spatial, len(spatial), requires_grad=True)
    check(lambda x, grid: F.grid_sample(x, grid, align_corners=False), x, grid, **LOOSE)
    assert F.grid_sample(x.npu(), grid.npu(), align_corners=False).is_contiguous()


@pytest.mark.parametrize("length", [70_000, 70_009])
def test_counting_in_parts(length):
    check(lambda x: x.bincount(minlength=12), torch.randint(10, (length,)))


@pytest.mark.parametrize("columns", [1, 2, 9, 130])
def test_unique_rows_are_in_order(columns):
    rows = torch.zeros(40, columns)
    rows[torch.arange(40), torch.randint(columns, (40,))] = torch.randint(-1, 2, (40,)).float()
    check(lambda x: x.unique(dim=0, return_inverse=True, return_counts=True), rows[torch.randint(40, (200,))])


def test_erfinv_of_floats_from_end_to_end():
    near_one = 1 - torch.logspace(-7.3, 0, 2000)
    y = torch.cat([near_one, -near_one, torch.logspace(-30, 0, 200), torch.tensor([0, -1, 1.5, torch.nan])])
    exact = y.double().erfinv()
    torch.testing.assert_close(y.npu().erfinv().cpu().double(), exact, rtol=4e-7, atol=0, equal_nan=True)


@pytest.mark.parametrize("start", [[1, 2.0**-24, 2.0**-53, 2.0**-53], [0, 1e30, -1e30, 1, 1, 1, 1, 1]])
def test_running_sums_add_one_term_at_a_time(start):
    for before in range(0, 20, 3):
        check(lambda x: x.cumsum(0), torch.tensor([0] * before + start + [0] * 20), **EXACT)
