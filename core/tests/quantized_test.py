"""Torch's and torch_npu's ops on quantised weights, against the dequantised weights in float64."""

import os

import pytest
import torch

import npukit
from core.tests.support import PROFILE, assert_equal, to_npu

FLOATS = [torch.float32, torch.float16, torch.bfloat16]
FLOAT8S = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz]
ROWS = [1, 3, 8, 9, 150]
HAS_KERNELS = PROFILE in ("", "discrete") and not os.environ.get("NPUKIT_DRIVER")
pack = torch.ops.npu.npu_convert_weight_to_int4pack
weight_quant_matmul = torch.ops.npu.npu_weight_quant_batchmatmul


@pytest.fixture(autouse=True)
def _no_fallback():
    torch.manual_seed(0)
    npukit.reset_counts()
    yield
    assert npukit.fallback_counts() == {}


def assert_product(actual, x, weight, bias=0):
    """Within a few roundings to the dtype, of a sum of such terms. `weight` has a row for each output."""
    expected = x.double() @ weight.double().t() + bias
    assert (actual.device.type, actual.dtype, actual.shape) == ("npu", x.dtype, expected.shape)
    typical = x.double().square().sum(-1, keepdim=True).sqrt() * weight.double().square().mean(-1).sqrt()
    precision = 2e-6 if x.dtype == torch.float32 else 2 * torch.finfo(x.dtype).eps
    assert ((actual.cpu() - expected).abs() <= precision * (expected.abs() + typical)).all()


def for_each_input(terms, group_size, depth):
    return terms.double().repeat_interleave(group_size, 0)[:depth]


@pytest.mark.parametrize("rows", [0, *ROWS])
@pytest.mark.parametrize(("depth", "columns"), [(0, 3), (1, 1), (77, 35), (1100, 130)])
@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8])
def test_integer_products_are_exact(rows, depth, columns, dtype):
    a = torch.randint(256, (rows, depth)).to(dtype)
    for b in (torch.randint(256, (depth, columns)).char(), torch.full((columns, depth), -128).char().t()):
        assert_equal(torch._int_mm(to_npu(a), to_npu(b)), a.int() @ b.int())
    assert ("integer_matmul" in npukit.launch_counts()) == (HAS_KERNELS and a.numel() > 0)


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize("dtype", FLOATS)
def test_int8_weights(rows, dtype):
    x = torch.randn(rows, 333).to(dtype)
    codes = torch.randint(-128, 128, (45, 333)).char()
    scales = (torch.rand(45) / 100).to(dtype)
    assert_product(torch._weight_int8pack_mm(x.npu(), codes.npu(), scales.npu()), x, codes * scales.double()[:, None])
    assert ("quantized_matmul" in npukit.launch_counts()) == HAS_KERNELS


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize(("group_size", "tiles"), [(32, 2), (64, 4), (128, 8)])
def test_int4_weights_as_tinygemm_defines_them(rows, group_size, tiles):
    x = torch.randn(rows, 384).bfloat16()
    codes = torch.randint(16, (40, 384))
    terms = torch.randn(384 // group_size, 40, 2).bfloat16()
    packed = torch._convert_weight_to_int4pack((codes[:, ::2] << 4 | codes[:, 1::2]).byte().npu(), tiles)
    scales, zeros = for_each_input(terms, group_size, 384).permute(2, 1, 0)
    assert_product(torch._weight_int4pack_mm(x.npu(), packed, group_size, terms.npu()), x, (codes - 8) * scales + zeros)


@pytest.mark.parametrize("rows", [1, 5, 20])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("depth", "group_size"), [(256, 32), (200, 96), (72, 0), (72, 24)])
@pytest.mark.parametrize("layout", ["int8", "int8 by output", "int4", "int4 by output"])
def test_weight_quant_batchmatmul_adds_its_offset(rows, dtype, depth, group_size, layout):
    x = torch.randn(depth, rows).to(dtype).t()
    codes = torch.randint(-8, 8, (depth, 24), dtype=torch.int32)
    step = group_size or depth
    scales, offsets = torch.randn(2, -(-depth // step), 24).to(dtype)
    bias = torch.randn(24)
    stored = (codes.t().contiguous() if "output" in layout else codes).npu()
    stored = pack(stored) if "int4" in layout else stored.char()
    weight = stored.t() if "output" in layout else stored
    result = weight_quant_matmul(
        to_npu(x), weight, scales.npu(), offsets.npu(), bias=bias.npu(), antiquant_group_size=group_size
    )
    dequantized = (codes + for_each_input(offsets, step, depth)) * for_each_input(scales, step, depth)
    assert_product(result, x, dequantized.t(), bias)


def test_an_odd_depth_in_4_bits_and_an_int8_result():
    x = torch.randint(-4, 5, (3, 17)).half()
    codes = torch.randint(-8, 8, (17, 16), dtype=torch.int32)
    one = torch.ones(1).npu()
    assert_product(weight_quant_matmul(x.npu(), pack(codes.npu()), one.half()), x, codes.t())
    result = weight_quant_matmul(x.npu(), pack(codes.npu()), one.half(), None, 2 * one, 3 * one)
    assert_equal(result, (x.float() @ codes.float() * 2 + 3).clamp(-128, 127).char())


def test_the_input_and_the_bias_get_gradients():
    x, bias, seed = (
        torch.randn(2, 3, 64).npu().requires_grad_(),
        torch.randn(8).npu().requires_grad_(),
        torch.randn(2, 3, 8),
    )
    codes = torch.randint(-128, 128, (64, 8)).char()
    scales = torch.rand(2, 8)
    weight_quant_matmul(x, codes.npu(), scales.npu(), bias=bias, antiquant_group_size=32).backward(seed.npu())
    assert_product(x.grad, seed, codes * for_each_input(scales, 32, 64))
    torch.testing.assert_close(bias.grad.cpu(), seed.sum((0, 1)))


def test_compatible_kernels_do_not_round_the_activations():
    """Beside large activations whose weights are 0, 16 bits leave nothing of a tiny one."""
    x = torch.tensor([[2.0**20, 2.0**15, 1.0]], dtype=torch.bfloat16).npu()
    arguments = (x, torch.tensor([[0, 0, 3]]).char().npu(), torch.ones(1).bfloat16().npu())
    assert torch._weight_int8pack_mm(*arguments).item() == (0 if HAS_KERNELS else 3)
    torch.npu.use_compatible_impl(True)
    try:
        assert torch._weight_int8pack_mm(*arguments).item() == 3
    finally:
        torch.npu.use_compatible_impl(False)


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize("outlier", [100, 3000, 30000])
def test_an_outlier_does_not_cost_its_row_its_digits(rows, outlier):
    x = torch.randn(rows, 1024).bfloat16()
    codes = torch.randint(-128, 128, (64, 1024)).char()
    codes[:, 0] = 0
    expected = x.double() @ codes.double().t()
    x[-1, 0] = outlier
    result = torch._weight_int8pack_mm(x.npu(), codes.npu(), torch.ones(64).bfloat16().npu())
    assert (result.cpu() - expected).norm() < 2**-7 * expected.norm()


def test_a_long_integer_sum_keeps_its_last_bit():
    a, b = torch.randint(100, 128, (2, 40, 4099)).char()
    assert_equal(torch._int_mm(a.npu(), b.npu().t()), a.int() @ b.int().t())


@pytest.mark.parametrize("rows", [3, 12])
def test_activations_of_any_magnitude_stay_in_their_rows(rows):
    x = torch.randn(rows, 64) * torch.tensor([1e-25, 1e30, 0]).repeat(rows // 3)[:, None]
    codes = torch.randint(-128, 128, (5, 64)).char()
    poisoned = torch.cat([x, torch.full((1, 64), torch.nan)]).bfloat16()
    result = torch._weight_int8pack_mm(poisoned.npu(), codes.npu(), torch.ones(5).bfloat16().npu())
    assert_product(result[:rows], x.bfloat16(), codes)
    clean = torch._weight_int8pack_mm(x.bfloat16().npu(), codes.npu(), torch.ones(5).bfloat16().npu())
    assert_product(clean, x.bfloat16(), codes)
    assert result[rows].isnan().all()


@pytest.mark.parametrize("rows", [1, 8])
def test_a_few_rows_make_no_dequantised_weight(rows):
    codes = torch.zeros(1024, 2048, dtype=torch.int8, device="npu")
    x = torch.ones(rows, 2048, dtype=torch.bfloat16, device="npu")
    scales = torch.ones(1024, dtype=torch.bfloat16, device="npu")
    torch.npu.reset_peak_memory_stats()
    before = torch.npu.memory_allocated()
    torch._weight_int8pack_mm(x, codes, scales)
    torch._int_mm(x.char(), codes.t())
    assert torch.npu.max_memory_allocated() - before < codes.numel() / 8


@pytest.mark.parametrize("dtype", FLOAT8S)
def test_float8_converts_as_on_the_cpu(dtype):
    every = torch.arange(256).byte().view(dtype)
    for wider in (torch.float32, torch.bfloat16, torch.float64):
        assert_equal(every.npu().to(wider), every.to(wider))
    values = every.float().sort().values
    between = (values[1:] + values[:-1]) / 2
    others = torch.tensor([1e-45, -1e-9, -0.0, 464, 465, 61440, -1e30, torch.inf, -torch.inf, torch.nan])
    x = torch.cat([values, between, between * (1 + 1e-6), between * (1 - 1e-6), others])
    assert_equal(x.npu().to(dtype).view(torch.uint8), x.to(dtype).view(torch.uint8))


@pytest.mark.parametrize("rows", [1, 20])
@pytest.mark.parametrize("dtype", FLOAT8S[:2])
@pytest.mark.parametrize("scaling", ["whole", "lines", "blocks"])
def test_scaled_mm(rows, dtype, scaling):
    a, b, bias = torch.randn(rows, 300).to(FLOAT8S[0]), torch.randn(140, 300).to(dtype).t(), torch.randn(140)
    sizes = {"whole": ((), ()), "lines": ((rows, 1), (1, 140)), "blocks": ((rows, 3), (3, 2))}[scaling]
    left, right = (torch.rand(size) for size in sizes)
    result = torch._scaled_mm(a.npu(), b.npu(), left.npu(), right.npu(), bias.npu(), out_dtype=torch.float32)
    if scaling == "blocks":
        left = for_each_input(left.t(), 128, 300).t().float()
        right = for_each_input(for_each_input(right, 128, 300).t(), 128, 140).t()
    assert_product(result, a.float() * left, (b.double() * right).t(), bias)


def test_scaled_mm_gives_float8_as_on_the_cpu():
    a, b = torch.randint(-3, 4, (2, 16, 16)).to(FLOAT8S[0])
    arguments = (a, b.t(), torch.tensor(0.5), torch.tensor(4.0), None, torch.tensor(8.0))
    result = torch._scaled_mm(*(None if given is None else given.npu() for given in arguments))
    assert_equal(result.float(), torch._scaled_mm(*arguments).float())


def test_what_cannot_be_packed_is_named():
    x, scale = torch.ones(1, 64).npu(), torch.ones(1).npu()
    with pytest.raises(ValueError, match=r"sizes \[4, 12\].*multiple of 8"):
        pack(torch.zeros(4, 12, dtype=torch.int32).npu())
    with pytest.raises(RuntimeError, match="outside -8 to 7"):
        pack(torch.full((1, 8), 8, dtype=torch.int32).npu()).cpu()
    with pytest.raises(RuntimeError, match="cannot pack a weight of 7 x 64"):
        torch._convert_weight_to_int4pack(torch.zeros(7, 32, dtype=torch.uint8).npu(), 2)
    with pytest.raises(ValueError, match=r"64 columns by a torch.int8 weight of sizes \[60, 8\]"):
        weight_quant_matmul(x, torch.zeros(60, 8).char().npu(), scale)
    with pytest.raises(ValueError, match=r"2 groups of 32 cannot have scales of sizes \[3, 8\]"):
        weight_quant_matmul(x, torch.zeros(64, 8).char().npu(), torch.ones(3, 8).npu(), antiquant_group_size=32)
    with pytest.raises(TypeError, match="input must be float32, float16 or bfloat16"):
        weight_quant_matmul(x.double(), torch.zeros(64, 8).char().npu(), scale)
    with pytest.raises(RuntimeError, match="same device"):
        weight_quant_matmul(x, torch.zeros(64, 8).char(), scale)
