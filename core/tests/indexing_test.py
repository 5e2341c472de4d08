"""Ops that read or write through a tensor of indices."""

import pytest
import torch
import torch.nn.functional as F

import npukit  # noqa: F401
from core.tests.support import assert_equal, check, to_npu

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


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("dim", [0, 1])
def test_adding_to_a_few_slices_of_halves_rounds_once(dim, dtype):
    """Each term alone is too small to change its slice."""
    target = torch.full((400, 400), 4096, dtype=dtype)
    index = torch.tensor([7, 399] * 40 + [0])
    source = torch.rand(len(index), 400).round().to(dtype).transpose(0, dim)
    expected = target.float().index_add(dim, index, source.float(), alpha=2).to(dtype)
    on_device = target.to("npu")
    arguments = dim, index.to("npu"), source.to("npu")
    assert_equal(on_device.index_add(*arguments, alpha=2), expected)
    assert_equal(on_device.index_add_(*arguments, alpha=2), expected)


@pytest.mark.parametrize("dim", [0, -1])
def test_one_term_for_each_line_is_added_to_halves(dim):
    x = torch.randn(9, 12).bfloat16()
    index = torch.randint(9, (7, 1)).transpose(-1, dim)
    check(lambda x, i, terms: (x.scatter_add(dim, i, terms), x.scatter_add_(dim, i, terms)), x, index, x.flip(0))


def test_a_bad_index_among_a_few_slices_of_halves_is_named_and_skipped():
    target = torch.zeros(40, 2, dtype=torch.bfloat16, device="npu")
    with pytest.raises(IndexError, match="index 40 is out of range"):
        target.index_add_(0, torch.tensor([3, 40], device="npu"), torch.ones_like(target[:2]))
        torch.npu.synchronize()
    assert target.nonzero().tolist() == [[3, 0], [3, 1]]


@pytest.mark.parametrize("count", [0, 300])
def test_the_gradient_of_a_few_rows_of_a_large_embedding(count):
    rows = torch.randint(5, (count,), dtype=torch.int32) * 400
    grad = torch.randint(-4, 5, (count, 7)).float()
    expected = torch.ops.aten.embedding_dense_backward(grad, rows, 2000, 400, False).bfloat16()
    arguments = grad.to("npu", torch.bfloat16), rows.to("npu"), 2000, 400, False
    assert_equal(torch.ops.aten.embedding_dense_backward(*arguments), expected)


@pytest.mark.parametrize("dtype", [torch.bool, torch.bfloat16, torch.float32, torch.int64, torch.float64])
def test_many_small_parts_are_joined(dtype):
    x = torch.randint(3, (40, 6)).to(dtype)
    check(lambda x: torch.stack(x.unbind(), 1), x * 1j)
    check(lambda x: (torch.stack(x.unbind(), 1), torch.stack(x[:, 0].unbind())), x)
    check(lambda x, other: torch.cat([*x.t().split(3, 1), x[:6], x[6:12].t(), other, x[:6]], 1), x, torch.eye(6) > 0)


def test_masked_scatter_refuses_too_short_a_source():
    x = torch.zeros(4, device="npu")
    with pytest.raises(RuntimeError, match="Number of elements of source < number of ones in mask"):
        x.masked_scatter_(x == 0, x[:3] + 1)
        torch.npu.synchronize()


@pytest.mark.parametrize("shape", [(6,), (2, 3)])
def test_accumulating_into_a_few_slices_of_halves(shape):
    index = torch.tensor([3, -1, 3, 0, 63, 3]).view(shape)
    terms = torch.randint(9, (2, *shape, 5)).bfloat16()
    x = torch.randint(9, (2, 64, 5)).bfloat16()
    check(lambda x, index, terms: torch.ops.aten.index_put_(x, [None, index], terms, True), x, index, terms)
    ones = torch.zeros(64, dtype=torch.bfloat16, device="npu").index_put_([index.npu()], terms.new_ones(()), True)
    assert ones[[0, 1, 3, 63]].tolist() == [1, 0, 3, 2]


@pytest.mark.parametrize("columns", [3, 16, 70, 130])
def test_rows_and_columns_are_gathered_and_scattered_at_sizes_that_threads_share(columns):
    rows = torch.randint(500, (3000,))
    picks = torch.randint(columns, (2 * columns,))
    x = torch.randint(9, (500, columns)).float()
    terms = torch.randint(9, (3000, columns)).float()
    check(lambda x, rows: x[rows], x, rows)
    check(lambda x, rows, terms: x.index_add(0, rows, terms), x, rows, terms)
    for chosen in (picks, picks.sort().values):
        check(lambda x, chosen: x.index_select(1, chosen), terms.clone().requires_grad_(), chosen)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("padding", [None, 3])
@pytest.mark.parametrize("includes_last", [False, True])
@pytest.mark.parametrize("mode", ["sum", "mean", "weighted"])
def test_uneven_bags(mode, includes_last, padding, dtype):
    indices = torch.randint(20, (700,))
    offsets = torch.tensor([0, 0, 1, 9, 9, 9, 690, 700, 700])
    weight = torch.randint(-2, 3, (20, 77)).double().requires_grad_()
    shares = torch.randint(-2, 3, (700,)).double() if mode == "weighted" else None
    seed = torch.randint(-1, 2, (len(offsets) - includes_last, 77)).double()

    def run(device, dtype):
        table = weight.to(device, dtype)
        out = F.embedding_bag(
            indices.to(device),
            table,
            offsets.to(device),
            mode="mean" if mode == "mean" else "sum",
            per_sample_weights=None if shares is None else shares.to(device, dtype),
            include_last_offset=includes_last,
            padding_idx=padding,
        )
        return out, *torch.autograd.grad(out, table, seed.to(device, dtype))

    for actual, exact in zip(run("npu", dtype), run("cpu", torch.float64), strict=True):
        torch.testing.assert_close(actual.cpu(), exact.to(dtype))


@pytest.mark.parametrize("bad", [-1, 5])
def test_a_bag_with_a_bad_index_raises(bad):
    with pytest.raises(IndexError, match=f"index {bad} is out of range"):
        F.embedding_bag(torch.tensor([[1, bad]]).npu(), torch.randn(5, 3).npu()).cpu()


def test_indices_past_the_last_offset_have_no_gradient():
    weight, shares = (torch.ones(size, device="npu", requires_grad=True) for size in ((4, 1), (4,)))
    indices, offsets = torch.arange(4).npu(), torch.arange(3).npu()
    options = {"mode": "sum", "include_last_offset": True}
    F.embedding_bag(indices, weight, offsets, **options).sum().backward()
    F.embedding_bag(indices, weight.detach(), offsets, per_sample_weights=shares, **options).sum().backward()
    assert weight.grad[:, 0].tolist() == shares.grad.tolist() == [1, 1, 0, 0]
