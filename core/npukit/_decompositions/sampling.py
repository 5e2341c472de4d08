"""Random numbers that take more than one launch."""

from typing import Any

import torch
from torch import Tensor

from npukit._decompositions.registry import FLOATS, DeclinedError, decomposition, widened, widest_float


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


def successes(trials: Tensor, p: Tensor, generator: torch.Generator | None) -> Tensor:
    """How many of so many uniform numbers lie below p. Their median has a beta distribution, and settles half."""
    count = torch.zeros_like(trials)
    while (waiting := (trials >= 1) & trials.isfinite()).any():
        rank = ((trials + 1) / 2).floor()
        below, above = standard_gamma(rank, generator), standard_gamma(trials + 1 - rank, generator)
        median = below / (below + above)
        hit = waiting & ((median < p) | (p >= 1))
        count += torch.where(hit, rank, 0)
        trials = torch.where(hit, trials - rank, rank - 1)
        p = torch.where(p >= 1, 1, torch.where(hit, (p - median) / (1 - median), p / median))
    return count


@decomposition("binomial", FLOATS)
def binomial(count: Tensor, p: Tensor, generator: torch.Generator | None = None) -> Tensor:
    if count.dtype != p.dtype:
        raise DeclinedError
    trials, p = (x.to(widest_float(x)) for x in torch.broadcast_tensors(count, p))
    return successes(trials.floor(), p, generator).to(count.dtype)


@decomposition("poisson", FLOATS)
def poisson(rate: Tensor, generator: torch.Generator | None = None) -> Tensor:
    """Counts arrivals up to a time. The nth comes at a gamma-distributed one, and those before it are uniform."""
    torch._check(bool((rate >= 0).all()), lambda: "invalid Poisson rate, expected rate to be non-negative")
    left = rate.to(widest_float(rate))
    waiting = left.isfinite()
    count, trials, p = torch.where(waiting, 0, left), torch.zeros_like(left), torch.zeros_like(left)
    while waiting.any():
        ahead = left.floor() + 1
        time = standard_gamma(ahead, generator)
        late = waiting & (time >= left)
        trials, p = torch.where(late, ahead - 1, trials), torch.where(late, left / time, p)
        waiting &= ~late
        count, left = count + torch.where(waiting, ahead, 0), left - time
    return (count + successes(trials, p, generator)).to(rate.dtype)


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
