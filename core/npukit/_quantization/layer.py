"""A linear layer with a quantised weight, and its gradients."""

from typing import Any

import torch
from torch import Tensor

WEIGHTS_IN_BLOCK = 1 << 22

# definitions.py has their arguments.
quantized_linear = torch.ops.npukit._quantized_linear.default
dequantize = torch.ops.npukit._dequantize.default


def needs_gradient(x: Tensor, bias: Tensor | None) -> bool:
    """Whether autograd has to record a layer whose weight is frozen."""
    return torch.is_grad_enabled() and (x.requires_grad or (bias is not None and bias.requires_grad))


def _gradient_of_input(
    grad: Tensor, depth: int, codes: Tensor, scales: Tensor, zero_points: Tensor | None, bits: int, group_size: int
) -> Tensor:
    """It dequantises a block of outputs at a time."""
    outputs = codes.size(0)
    step = max(WEIGHTS_IN_BLOCK // depth, 1)
    total = grad.new_zeros((*grad.shape[:-1], depth), dtype=torch.float32)
    for first in range(0, outputs, step):
        block = slice(first, first + step)
        zeros = None if zero_points is None else zero_points.expand(outputs, -1)[block]
        weight = dequantize(depth, grad.dtype, codes[block], scales.expand(outputs, -1)[block], bits, group_size, zeros)
        total = total + grad[..., block] @ weight
    return total.to(grad.dtype)


class _FrozenLinear(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        bias: Tensor | None,
        codes: Tensor,
        scales: Tensor,
        zero_points: Tensor | None,
        bits: int,
        group_size: int,
    ) -> Any:
        ctx.save_for_backward(codes, scales, zero_points)
        ctx.format = (bits, group_size)
        ctx.depth = x.size(-1)
        return quantized_linear(x, bias, codes, scales, bits, group_size, zero_points)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        of_input = of_bias = None
        if ctx.needs_input_grad[0]:
            of_input = _gradient_of_input(grad, ctx.depth, *ctx.saved_tensors, *ctx.format)
        if ctx.needs_input_grad[1]:
            of_bias = grad.reshape(-1, grad.size(-1)).sum(0, dtype=torch.float32)
        return of_input, of_bias, None, None, None, None, None


def linear(
    x: Tensor,
    bias: Tensor | None,
    codes: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    bits: int,
    group_size: int,
    groups_first: bool = False,
) -> Any:
    """x @ weight^T + bias, for integer codes. The input and the bias get gradients."""
    if not needs_gradient(x, bias):
        return quantized_linear(x, bias, codes, scales, bits, group_size, zero_points, None, None, False, groups_first)
    if groups_first:
        scales = scales.t()
        zero_points = None if zero_points is None else zero_points.t()
    return _FrozenLinear.apply(x, bias, codes, scales, zero_points, bits, group_size)  # type: ignore[no-untyped-call]
