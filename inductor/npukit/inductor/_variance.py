"""`var` and `std` as eager mode has them: no step overflows, underflows or cancels unless the result does."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.fx.experimental.symbolic_shapes import statically_known_true

from npukit import _torch_compat

aten = torch.ops.aten

# For a sum of magnitudes below each bound, a factor that keeps the squares and their sum inside float32's range.
# Powers of two cost no rounding.
SCALES = {math.inf: 2.0**-100, 2.0**124: 2.0**-64, 2.0**60: 1.0, 2.0**-4: 2.0**64, 2.0**-68: 2.0**120}


def _scale_for_squares(magnitude: Tensor) -> Tensor:
    scale = torch.full_like(magnitude, SCALES[math.inf])
    for bound, factor in SCALES.items():
        scale = scale.masked_fill(magnitude < bound, factor)
    return scale


def _moments(x: Tensor, dims: list[int], correction: float, is_root: bool) -> tuple[Tensor, Tensor]:
    """The variance or its root, and the mean. Both keep their dimensions."""
    count = math.prod(x.size(dim) for dim in dims)
    scale = _scale_for_squares(x.abs().sum(dims, keepdim=True))
    scaled = x * scale
    rough_mean = scaled.mean(dims, keepdim=True)
    deviations = scaled - rough_mean
    total = deviations.sum(dims, keepdim=True)
    drift = total / count  # Of the rough mean from the true one.
    squares = (deviations * deviations).sum(dims, keepdim=True) - total * drift
    freedom = torch.full_like(squares, count) - correction
    variance = squares.clamp_min(0) / freedom.clamp_min(0)
    spread = variance.sqrt() / scale if is_root else variance / scale / scale
    mean = torch.where(drift.isnan(), rough_mean, rough_mean + drift) / scale
    return spread, mean


def _decompose(
    op: OpOverload, x: Tensor, dim: Sequence[int] | None = None, *, correction: Any = None, keepdim: bool = False
) -> Any:
    # Their eager kernels do not pay for the extra pass.
    is_part_of_a_norm = _torch_compat.original_aten() not in (None, op)
    if is_part_of_a_norm or x.dtype == torch.float64 or x.dim() == 0 or statically_known_true(x.numel() == 0):
        return NotImplemented
    name = op.overloadpacket.__name__
    dims = list(dim or range(x.dim()))
    moments = _moments(x.float(), dims, 1 if correction is None else correction, name.startswith("std"))
    spread, mean = ((moment if keepdim else moment.squeeze(dims)).to(x.dtype) for moment in moments)
    return (spread, mean) if name.endswith("_mean") else spread


DECOMPOSITIONS: dict[OpOverload, Callable[..., Any]] = {
    op: functools.partial(_decompose, op)
    for op in (aten.var.correction, aten.std.correction, aten.var_mean.correction, aten.std_mean.correction)
}
