"""Random numbers that take more than one launch."""

from typing import Any

import torch
from torch import Tensor

from npukit._decompositions.registry import FLOATS, decomposition, widened, widest_float


@decomposition("bernoulli.out", FLOATS)
def bernoulli(p: Tensor, *, generator: torch.Generator | None = None) -> Tensor:
    return torch.empty_like(p).bernoulli_(p, generator=generator)


@decomposition(
    " ".join(
        f"normal.{kind}{out}" for kind in ("Tensor_float", "float_Tensor", "Tensor_Tensor") for out in ("", "_out")
    ),
    FLOATS,
)
def normal(mean: Any, std: Any = 1.0, *, generator: torch.Generator | None = None) -> Tensor:
    if isinstance(std, Tensor):
        torch._check(not (std < 0).any().item(), lambda: "normal expects all elements of std >= 0.0")
    else:
        torch._check(std >= 0, lambda: f"normal expects std >= 0.0, but found std {std}")
    tensors = [value for value in (mean, std) if isinstance(value, Tensor)]
    noise = tensors[0].new_empty(torch.broadcast_tensors(*tensors)[0].shape).normal_(generator=generator)
    return noise.mul_(std).add_(mean)


@decomposition("_standard_gamma", FLOATS)
def standard_gamma(shape: Tensor, generator: torch.Generator | None = None) -> Tensor:
    """Marsaglia and Tsang's method, which accepts nineteen draws in twenty. It needs a shape of at least 1."""
    alpha = widened(shape)

    def uniform() -> Tensor:
        return 1 - torch.empty_like(alpha).uniform_(generator=generator)

    d = alpha + (alpha < 1) - 1 / 3
    draws, waiting = d.clone(), (alpha > 0) & alpha.isfinite()
    while waiting.any():
        z = torch.empty_like(alpha).normal_(generator=generator)
        v = (1 + z / (9 * d).sqrt()) ** 3
        accepted = waiting & (uniform().log() < z * z / 2 + d * (1 - v + v.log()))
        draws, waiting = torch.where(accepted, d * v, draws), waiting & ~accepted
    draws = torch.where(alpha < 1, draws * uniform() ** (1 / alpha), draws)
    return draws.to(shape.dtype).clamp_(min=torch.finfo(shape.dtype).tiny)


@decomposition("_sample_dirichlet", FLOATS)
def dirichlet(alpha: Tensor, generator: torch.Generator | None = None) -> Tensor:
    # In the widest float, since small concentrations give draws that all underflow in a narrower one.
    draws, limits = standard_gamma(alpha.to(widest_float(alpha)), generator), torch.finfo(alpha.dtype)
    return (draws / draws.sum(-1, keepdim=True)).to(alpha.dtype).clamp_(limits.tiny, 1 - limits.eps / 2)


@decomposition("rrelu_with_noise", FLOATS)
def rrelu(
    x: Tensor,
    noise: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    generator: torch.Generator | None = None,
) -> Tensor:
    if not training:
        return torch.nn.functional.leaky_relu(x, (lower + upper) / 2)
    return x * noise.uniform_(lower, upper, generator=generator).masked_fill_(x > 0, 1)


decomposition("rrelu_with_noise_", FLOATS)(lambda x, *args, **kwargs: x.copy_(rrelu(x, *args, **kwargs)))
