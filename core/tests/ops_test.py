"""Operators against the CPU's, in every layout. Bazel runs this under each built-in profile."""

import math

import pytest
import torch
import torch.nn.functional as F

import npukit
from core.tests.support import PRODUCTS, PROFILE, check, to_npu

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
DTYPES = [*FLOATS, torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool]
LAYOUTS = {
    "contiguous": lambda make: make(6, 37),
    "transposed": lambda make: make(37, 6).t(),
    "gaps": lambda make: make(8, 80)[1:7, 3:77:2],
    "large": lambda make: make(130, 2100),
}
# Sums in another order, of terms near 1.
LOOSE = {"rtol": 1e-4, "atol": 1e-4}


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def sample(*sizes, dtype=torch.float32):
    if dtype.is_floating_point:
        return torch.randn(sizes).to(dtype)
    return torch.randint(0, 2, sizes).bool() if dtype == torch.bool else torch.randint(-9, 10, sizes).to(dtype)


def leaf(*sizes):
    return torch.randn(sizes, requires_grad=True)


EXACT = {
    "add": lambda x, y: x + y,
    "mul_row": lambda x, y: x * y[0],
    "mul_in_place": lambda x, y: x.mul_(y[:, :1]),
    "mul_out": lambda x, y: torch.mul(x, y, out=x.new_empty(0)),
    "compare": lambda x, y: (x < y, x == y, x >= 1, x != 0),
    "logical": lambda x, y: (torch.logical_and(x, y), torch.logical_not(x)),
    "where": lambda x, y: (torch.where(x > y, x, y), torch.where(x > y, 1, x)),
    "masked_fill": lambda x, y: x.masked_fill_(y[0] > 0, 1),
    "maximum": lambda x, y: torch.maximum(x, y),
    "fill": lambda x, y: (x.fill_(1), y.zero_()),
    "copy": lambda x, y: (x.copy_(y[0]), y.clone(), y.contiguous(), y.t().contiguous()),
    "convert": lambda x, y: [(x > 0).to(dtype) for dtype in DTYPES] + [x.float(), x.long(), x.bfloat16()],
    "cat": lambda x, y: (torch.cat([x, y]), torch.cat([x, y[:, :3], y[:, :0]], 1), torch.stack([x, y], 2)),
    "extremes": lambda x, y: (x.amax(0), x.amin(1), x.max(), *x.max(1), *x.min(0)),
    "truth": lambda x, y: (x.any(), x.all(1), x.any((0, 1), keepdim=True)),
    "sort": lambda x, y: (*x[:9, :70].sort(stable=True), *x[:9, :70].sort(dim=0, descending=True, stable=True)),
    "triangles": lambda x, y: (x.tril(1), x.triu(-2), x.flip(0, 1)),
    "select_by_mask": lambda x, y: (x[y > 0], x.nonzero(), x.masked_select(y[0] > 0)),
    "pad": lambda x, y: (F.pad(x, (2, -1, 0, 1), value=1), x.repeat(2, 1)),
    "equal": lambda x, y: (torch.equal(x, x.clone()), torch.equal(x, y), x[2, 3].item()),
}


@pytest.mark.parametrize("name", EXACT)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_exact_ops_in_every_dtype(name, layout):
    for dtype in DTYPES if layout != "large" else [torch.float32, torch.bfloat16, torch.int64]:
        x, y = (LAYOUTS[layout](lambda *sizes, dtype=dtype: sample(*sizes, dtype=dtype)) for _ in range(2))
        check(EXACT[name], x, y, rtol=0, atol=0)


UNARY = "abs neg exp expm1 log log1p sqrt rsqrt reciprocal sin cos tanh erf sigmoid floor round sign relu".split()  # noqa: SIM905
ROUNDED = {name: getattr(torch, name) for name in UNARY} | {
    "silu": F.silu,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x.float(), approximate="tanh"),
    "elu": F.elu,
    "softplus": F.softplus,
    "scalars": lambda x: (x * 2.5, 1 - x, x / 3, x.clamp(-0.5, 0.25), x**2, x.float() ** 3, 2**x, x.abs() ** 1.5),
    "softmax": lambda x: (x.softmax(1), x.softmax(0), x.float().log_softmax(1)),
    "arg": lambda x: (x.argmax(), x.argmin(0), x.argmax(1, keepdim=True), x.topk(3).values),
}


@pytest.mark.parametrize("name", ROUNDED)
@pytest.mark.parametrize("dtype", FLOATS)
def test_float_ops(name, dtype):
    for layout in LAYOUTS.values():
        check(ROUNDED[name], layout(lambda *sizes: sample(*sizes, dtype=dtype)))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_sums(layout):
    x = LAYOUTS[layout](sample)
    check(lambda x: (x.sum(0), x.sum(1, keepdim=True), x.mean(), x.mean(-1), x.cumsum(0), x.cumsum(1)), x, **LOOSE)
    check(lambda x: (torch.linalg.vector_norm(x, dim=1), torch.linalg.vector_norm(x, 3, 0), x[:, :5].prod(1)), x)
    check(lambda x: (x.sum(), x.cumsum(1), (x > 0).sum(0)), x.mul(1e6).int())


def test_half_sums_accumulate_in_float32():
    for dtype in (torch.float16, torch.bfloat16):
        assert torch.ones(32768, 2, dtype=dtype, device="npu").sum(0).tolist() == [32768, 32768]


@pytest.mark.parametrize(("scale", "shift"), [(1e17, 0), (1e30, 3), (5e37, 0), (1e-25, 3), (0.1, 1e6), (0, 1e20)])
def test_variance_neither_overflows_nor_underflows_nor_cancels(scale, shift):
    x = (sample(4, 250_000) + shift) * scale if scale else torch.full((4, 1000), shift)

    def spreads(x):
        # Over a whole float32 tensor, the CPU rounds the mean, and gives 7e26 for the variance of a constant.
        # So does a fallback. `check` runs this on npu first.
        whole = x.double() if x.is_cpu and "aten::var" not in npukit.fallback_counts() else x
        return whole.var().float(), whole.std().float(), x.var(1), x.std(1), x[:, :9].std(0, correction=0)

    check(spreads, x, rtol=1e-5, atol=0)
    check(lambda x: torch.std_mean(x, 1)[1], x, rtol=1e-6, atol=1e-6 * scale)


def test_variance_of_special_values():
    x = torch.tensor([[3e38, -3e38, -3e38, -3e38], [1, 2, math.inf, 3], [1, math.nan, 2, 3], [0, 0, 0, 0]])
    check(lambda x: (x.var(1), x.std(1)), x)
    check(lambda x: torch.var_mean(x), torch.tensor([1.0, 2, 3]), rtol=0, atol=0)


@pytest.mark.parametrize("name", PRODUCTS)
def test_alpha_zero_ignores_the_product(name):
    bad = torch.full((99, 99), math.nan)
    check(lambda *args: PRODUCTS[name](*args, alpha=0, beta=2), sample(99, 99), bad, sample(99, 99), rtol=0, atol=0)
    check(lambda *args: PRODUCTS[name](*args, alpha=0, beta=0), bad, bad, bad, rtol=0, atol=0)


def test_a_histogram_of_narrow_integers_does_not_wrap():
    x = torch.tensor([0, 60, 130, 250, 255], dtype=torch.uint8, device="npu")
    assert torch.histc(x, 4, 0, 255).tolist() == [2, 0, 1, 2]


def test_a_histogram_of_one_large_number_has_it_in_the_middle():
    assert torch.histc(torch.full((5,), 1e10, device="npu"), 3).tolist() == [0, 5, 0]


def test_the_count_of_differing_features_keeps_nan():
    check(torch.cdist, torch.tensor([[torch.nan, 1], [1, 0.5]]), torch.ones(1, 2), 0.0)


def test_special_values():
    x = torch.tensor([0.0, -0.0, 1e-30, -1, 88, 89, -200, 3e38, math.inf, -math.inf, math.nan])
    for name in UNARY:
        check(getattr(torch, name), x)
    check(lambda x: (x.max(), x.argmax(), x.argmin(), *x.sort(stable=True), x[:9].softmax(0), x.clamp(0, 1)), x)


def test_exp_from_underflow_to_overflow():
    x = torch.linspace(-120, 100, 100_003)
    # Below 2^-126 the floats are evenly spaced, and a device may flush them to zero.
    torch.testing.assert_close(x.to("npu").exp().cpu(), x.double().exp().float(), rtol=4e-7, atol=2.0**-126)


def test_integer_division_is_exact():
    x = torch.tensor([7, -7, 2**53 + 1, -(2**62) - 9])
    check(lambda x: (x // 3, x % -13, x.fmod(4), x.div(-5, rounding_mode="trunc"), x >> 2, x**2), x)


def test_promotion_and_cpu_scalars():
    schedule = torch.tensor([100.0, 2.0, -4.0])
    check(
        lambda x, n: (x * schedule[1], schedule[2] - x, n / 2, n * 0.5, x + n, x.half() * n), sample(5), torch.arange(5)
    )


def test_factories():
    def make(like):
        device = like.device
        return (
            torch.arange(3, 40, 7, device=device),
            torch.arange(0, 1, 0.1, device=device),
            torch.full((2, 3), 1.5, device=device),
            torch.tensor([[1, 2], [3, 4]], device=device),
            torch.zeros(3, dtype=torch.complex64, device=device),
            like.new_ones(2, dtype=torch.bool),
        )

    check(make, sample(1))


def test_empty_tensors():
    def run(x):
        return x + 1, x.sum(0), x.prod(0), x.softmax(0), x.t() @ x, torch.cat([x, x]), x.cumsum(0), x.any(0)

    check(run, sample(0, 3))


def test_more_dimensions_than_a_program_has():
    check(lambda x: (x + x, x.half(), torch.ones_like(x)), sample(*[2, 1] * 10))


INDEXING = {
    "rows": lambda x, i: x[i],
    "pairs": lambda x, i: (x[i, :, i - 3], x[:, i[0, 0], None, i[1]], x[[0, -1]]),
    "index_select": lambda x, i: (x.index_select(0, i[0]), x.index_select(2, i[1].int())),
    "gather": lambda x, i: x[0].gather(1, i),
    "embedding": lambda x, i: F.embedding(i, x[0], padding_idx=1),
    "scatter": lambda x, i: x[0].scatter(1, i.argsort(1), x[1]),
    "scatter_add": lambda x, i: x[0].scatter_add(0, i, x[1, :2, :3]),
    "index_add": lambda x, i: x.index_add(1, i[0], x[:, :3], alpha=2),
    "index_copy": lambda x, i: x.index_copy(2, i[1].argsort(), x[..., 1:4]),
    "index_fill": lambda x, i: x.index_fill(2, i[0] - 2, 7),
    "index_put": lambda x, i: x.index_put((i, i), x[0, 0], accumulate=True),
    "put_by_mask": lambda x, i: x.index_put((x > 0,), x.new_tensor(2.0)),
}


@pytest.mark.parametrize("name", INDEXING)
def test_indexing(name):
    x, indices = sample(5, 6, 40), torch.tensor([[4, 1, 1], [0, 3, 2]])
    check(INDEXING[name], x, indices)
    check(INDEXING[name], x.permute(2, 1, 0).contiguous().permute(2, 1, 0), indices.t().contiguous().t())
    if name != "scatter":  # Its gradient needs `src` to have the shape of the index.
        check(INDEXING[name], x.requires_grad_(), indices)


def test_searching():
    x, tests = torch.randint(300, (4, 50)), torch.randint(300, (90,))
    check(lambda x, t: (torch.isin(x, t), torch.isin(x, t[:3], invert=True), torch.isin(x, 5)), x, tests)
    check(lambda x, t: (torch.searchsorted(t, x), torch.searchsorted(t, x, right=True)), x, tests.sort().values)


@pytest.mark.parametrize(("m", "k", "n"), [(1, 300, 200), (5, 7, 3), (70, 130, 150), (200, 64, 1), (3, 0, 4)])
def test_matmul(m, k, n):
    check(F.linear, leaf(2, m, k), leaf(n, k), leaf(n), **LOOSE)
    check(lambda c, a, b: torch.addmm(c, a, b, beta=0.5, alpha=-2), leaf(m, 1), leaf(m, k), leaf(k, n), **LOOSE)
    check(lambda a, b: a.mT @ b, leaf(3, k, m), leaf(k, n), **LOOSE)
    check(lambda c, a, b: (c.addmm_(a, b), a @ b[:, 0], a[0] @ a[0]), sample(m, n), sample(m, k), sample(k, n), **LOOSE)
    check(lambda c, a, b: torch.addmm(c * math.nan, a, b, beta=0), sample(n), sample(m, k), sample(k, n), **LOOSE)
    for dtype in (torch.float64, torch.bfloat16, torch.float16, torch.int64):  # Whole numbers, so the sums are exact.
        check(torch.mm, sample(m, k, dtype=torch.int8).to(dtype), sample(n, k, dtype=torch.int8).to(dtype).t())


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(
    "options", [{}, {"stride": 2, "padding": 1}, {"dilation": (2, 1), "padding": (0, 2)}, {"groups": 2}, {"groups": 4}]
)
def test_convolution(options, layout):
    x, groups = torch.randn(2, 4, 9, 11).contiguous(memory_format=layout).requires_grad_(), options.get("groups", 1)
    check(lambda *args: F.conv2d(*args, **options), x, leaf(8, 4 // groups, 3, 2), leaf(8), **LOOSE)
    check(lambda *args: F.conv_transpose2d(*args, **options), x, leaf(4, 8 // groups, 3, 2), leaf(8), **LOOSE)
    assert F.conv2d(to_npu(x), to_npu(leaf(8, 4 // groups, 3, 2)), **options).is_contiguous(memory_format=layout)


def test_convolution_in_other_ranks_and_dtypes():
    check(lambda x, w: F.conv1d(x, w, padding=1), leaf(2, 3, 10), leaf(5, 3, 3), **LOOSE)
    check(lambda x, w: F.conv3d(x, w, stride=2), leaf(1, 2, 5, 6, 7), leaf(3, 2, 2, 3, 1), **LOOSE)
    check(F.conv2d, leaf(1, 2, 5, 6).double(), leaf(3, 2, 2, 3).double())


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_vision_layers(layout):
    x = torch.randn(3, 10, 13, 12).contiguous(memory_format=layout).requires_grad_()
    check(lambda x: F.max_pool2d(x, 3, 2, 1, return_indices=True), x)
    check(lambda x: F.max_pool2d(x, (2, 3), dilation=2, ceil_mode=True), x)
    check(lambda x: F.adaptive_avg_pool2d(x, 1), x)
    for training in (False, True):
        statistics = sample(10), sample(10).abs()
        check(lambda *args, t=training: F.batch_norm(*args, training=t), x, *statistics, leaf(10), leaf(10), **LOOSE)


def test_layer_norm():
    check(lambda x, w, b: F.layer_norm(x, (70,), w, b), leaf(3, 5, 70), leaf(70), leaf(70), **LOOSE)
    check(lambda x: F.layer_norm(x.transpose(0, 1), (3, 4000)), leaf(3, 2, 4000), **LOOSE)


def test_rms_norm():
    check(lambda x, w: F.rms_norm(x, (70,), w), leaf(5, 70), leaf(70), **LOOSE)
    check(lambda x: F.rms_norm(x.transpose(0, 1), (3, 4000), eps=0.5), leaf(3, 2, 4000), **LOOSE)
    check(lambda x, w: F.rms_norm(x, (9,), w), leaf(9), leaf(9), **LOOSE)
    check(lambda x: F.rms_norm(x.bfloat16() * 1e-4, (70,)), sample(5, 70))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("window", [(3, 2, 1), (2, 2, 0), (4, 1, 2), (5, 2, 2)])
def test_max_pool_takes_the_first_of_equals_and_never_the_padding(window, layout):
    x = sample(2, 19, 9, 41).round().to(memory_format=layout)
    x[0, 0], x[1, 1, 4, 20] = -torch.inf, torch.nan
    check(lambda x: F.max_pool2d(x, *window, ceil_mode=True, return_indices=True), x)


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_cross_entropy(reduction):
    targets = torch.tensor([3, -100, 0, 9])
    check(lambda x, t, w: F.cross_entropy(x, t, w, reduction=reduction), leaf(4, 10), targets, sample(10).abs())


@pytest.mark.parametrize(("queries", "keys"), [(1, 300), (60, 60), (5, 9)])
def test_attention(queries, keys):
    attend = F.scaled_dot_product_attention
    q, k, v = leaf(2, 4, queries, 16), leaf(2, 4, keys, 16), leaf(2, 4, keys, 16)
    mask = torch.rand(2, 1, queries, keys) < 0.7
    mask[0, 0, 0] = False  # A query that sees nothing gives zeros.
    check(attend, q, k, v, mask, **LOOSE)
    check(lambda q, k, v: attend(q, k, v, is_causal=True, scale=0.4), q, k, v, **LOOSE)
    check(lambda q, k, v: attend(q, k[:, :2], v[:, :2], enable_gqa=True), q, k, v, **LOOSE)
    check(attend, q, k, v, leaf(queries, keys), **LOOSE)


def test_attention_dropout_is_the_same_in_backward():
    q, k = (torch.randn(1, 2, 40, 8, device="npu") for _ in range(2))
    identity = torch.eye(40).expand(1, 2, 40, 40).to("npu").requires_grad_()
    weights = F.scaled_dot_product_attention(q, k, identity, dropout_p=0.25)
    weights.sum().backward()
    assert 0.2 < (weights == 0).float().mean() < 0.3
    torch.testing.assert_close(identity.grad[..., 0], weights.sum(2))


def test_random_numbers_follow_the_seed_and_the_distribution():
    def draw():
        torch.manual_seed(3)
        x = torch.empty(200_000, device="npu")
        return x.uniform_(2, 4).cpu(), x.normal_(1, 3).cpu(), x.exponential_(2).cpu(), x.random_(10).cpu()

    first = draw()
    torch.testing.assert_close(first, draw(), rtol=0, atol=0)
    for x, mean, deviation in zip(first, (3, 1, 0.5, 4.5), (3**-0.5, 3, 0.5, 8.25**0.5), strict=True):
        assert (x.mean(), x.std()) == pytest.approx((mean, deviation), abs=0.015 * deviation)
    assert torch.randperm(100, device="npu").sort().values.tolist() == list(range(100))


@pytest.mark.parametrize("replacement", [False, True])
def test_multinomial_follows_the_weights(replacement):
    weights = torch.tensor([0.0, 10, 3, 0], device="npu").expand(20_000, 4)
    shares = torch.multinomial(weights, 1, replacement).cpu().flatten().bincount(minlength=4) / 20_000
    assert shares[0] == shares[3] == 0
    assert shares[1] == pytest.approx(10 / 13, abs=0.015)


@pytest.mark.host_coverage
def test_counts_name_what_ran():
    x = torch.randn(4, 4).to("npu")
    npukit.reset_counts()
    F.elu(x) @ x
    launches, fallbacks = npukit.launch_counts(), npukit.fallback_counts()
    if PROFILE == "copy-only":
        assert (launches, fallbacks) == ({}, {"aten::elu": 1, "aten::mm": 1})
    else:
        assert (launches, fallbacks) == ({"elu": 1, "mm" if PROFILE == "programs-only" else "matmul": 1}, {})
