"""Convolution and its gradients, over the arguments that choose among the host driver's kernels."""

import random

import pytest
import torch
import torch.nn.functional as F

from core.tests.support import check, output_of

pytestmark = pytest.mark.usefixtures("seeded")

FORMATS = {2: torch.channels_last, 3: torch.channels_last_3d}


def random_case(seed):
    draw = random.Random(seed)
    rank = draw.choice([1, 2, 2, 3])
    groups = draw.choice([1, 1, 2, 9])
    taps, stride, dilation, padding = (
        [draw.choice(choices) for _ in range(rank)] for choices in ([1, 2, 3, 5], [1, 1, 2, 4], [1, 1, 3], [0, 1, 6])
    )
    longest = {1: 3000, 2: 60, 3: 16}[rank]
    lengths = [(size - 1) * gap + draw.randint(1, longest) for size, gap in zip(taps, dilation, strict=True)]
    dtype = draw.choice([torch.float32, torch.float64])
    channels = draw.choice([1, 3] if groups == 9 else [1, 3, 35])
    x = torch.randn(draw.randint(1, 3), groups * channels, *lengths, dtype=dtype)
    weight = torch.randn(groups * draw.choice([1, 2, 7]), channels, *taps, dtype=dtype) / 8
    if rank > 1 and draw.random() < 0.3:
        x = x.contiguous(memory_format=FORMATS[rank])
    convolve = getattr(F, f"conv{rank}d")
    inputs = [tensor.requires_grad_() for tensor in (x, weight, torch.randn(len(weight), dtype=dtype))]
    return lambda *operands: convolve(*operands, stride, padding, dilation, groups), inputs


@pytest.mark.parametrize("seed", range(60))
def test_any_convolution_and_its_gradients(seed):
    function, inputs = random_case(seed)
    tolerance = 1e-3 if inputs[0].dtype == torch.float32 else 1e-9
    check(function, *inputs, rtol=tolerance, atol=tolerance)


def test_an_infinity_stays_in_its_own_channels_gradient():
    x = torch.randn(1, 4, 20, 20)
    x[0, 1, 0, 0] = torch.inf
    weight = torch.randn(4, 1, 3, 3, device="npu", requires_grad=True)
    F.conv2d(x.npu(), weight, padding=1, groups=4).sum().backward()
    assert weight.grad.isfinite().flatten(1).all(1).tolist() == [True, False, True, True]


def test_no_reference_kernel_of_onednn_is_chosen():
    program = """
        for taps, stride, dilation, groups in [(3, 1, 1, 1), (16, 16, 1, 1), (3, 1, 6, 1), (7, 1, 1, 16), (3, 1, 1, 4)]:
            for layout in (torch.contiguous_format, torch.channels_last):
                layer = torch.nn.Conv2d(16, 16, taps, stride, dilation * (taps // 2), dilation, groups).npu()
                x = torch.ones(1, 16, 14, 14, device="npu").contiguous(memory_format=layout).requires_grad_()
                layer(x).sum().backward()
        torch.npu.synchronize()
    """
    lines = [line.split(",") for line in output_of(program, ONEDNN_VERBOSE="1").splitlines()]
    chosen = {fields[fields.index("convolution") + 1] for fields in lines if "convolution" in fields}
    assert chosen and not any("ref" in name for name in chosen), chosen
