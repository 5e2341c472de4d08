"""The ops behind `torch.nn.SyncBatchNorm`, which have no CPU kernel to fall back to."""

from typing import Any

import torch
from torch import Tensor

from npukit._decompositions.registry import FLOATS, decomposition, widened


def _all_but_channels(x: Tensor) -> list[int]:
    return [0, *range(2, x.dim())]


def _spread(values: Tensor, x: Tensor) -> Tensor:
    return values.view(-1, *[1] * (x.dim() - 2))


def moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the biased variance of each channel."""
    variance, mean = torch.var_mean(widened(x), _all_but_channels(x), correction=0)
    return mean, variance


def pooled(
    means: Tensor,
    variances: Tensor,
    counts: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    momentum: float,
    eps: float,
) -> tuple[Tensor, Tensor]:
    """The mean and inverse deviation of several batches together. Updates the running statistics."""
    total = counts.sum()
    shares = (counts / total.clamp(min=1)).view(-1, 1)
    mean = (means * shares).sum(0)
    variance = ((variances + (means - mean).square()) * shares).sum(0)
    for running, value in ((running_mean, mean), (running_var, variance * total / (total - 1).clamp(min=1))):
        if running is not None:
            running.copy_(widened(running).to(value.dtype).lerp(value, momentum * (total > 0).to(value.dtype)))
    return mean, (variance + eps).rsqrt()


def normalise(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, inverse: Tensor, eps: float
) -> Tensor:
    centred, scale = x - _spread(mean, x), _spread(inverse if weight is None else inverse * weight, x)
    return (centred.mul_(scale) if bias is None else torch.addcmul(_spread(bias, x), centred, scale)).to(x.dtype)


def gradient_sums(
    grad: Tensor, x: Tensor, mean: Tensor, inverse: Tensor, weight: Tensor | None, *wanted: bool
) -> tuple[Any, ...]:
    """The sums of grad and of grad * (x - mean), and the gradients of the weight and the bias."""
    dims, dtype = _all_but_channels(x), mean.dtype if weight is None else weight.dtype
    plain, centred = grad.sum(dims, dtype=mean.dtype), (x - _spread(mean, x)).mul_(grad).sum(dims)
    results = plain, centred, (centred * inverse).to(dtype), plain.to(dtype, copy=True)
    return tuple(result if want else None for result, want in zip(results, (wanted[0], *wanted), strict=True))


def input_gradient(
    grad: Tensor,
    x: Tensor,
    mean: Tensor,
    inverse: Tensor,
    weight: Tensor | None,
    plain: Tensor,
    centred: Tensor,
    counts: Tensor,
) -> Tensor:
    total, scale = counts.sum(), inverse if weight is None else inverse * weight
    slope, offset = _spread(centred / total * inverse * inverse * scale, x), _spread(plain / total * scale, x)
    drift = torch.addcmul(offset, x - _spread(mean, x), slope)
    return drift.neg_().addcmul_(grad, _spread(scale, x)).to(x.dtype)


def _stats(x: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    mean, variance = moments(x)
    return mean, (variance + eps).rsqrt()


def _gather_stats(
    x: Tensor,
    means: Tensor,
    inverses: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    momentum: float,
    eps: float,
    counts: Tensor | int,
) -> tuple[Tensor, Tensor]:
    means, inverses = widened(means), widened(inverses)
    counts = counts.to(means.dtype) if isinstance(counts, Tensor) else means.new_full([len(means)], counts)
    variances = torch.where(counts.view(-1, 1) > 0, inverses.pow(-2) - eps, 0)
    return pooled(means, variances, counts, running_mean, running_var, momentum, eps)


def register() -> None:
    functions: dict[str, Any] = {
        "batch_norm_stats": _stats,
        "batch_norm_gather_stats batch_norm_gather_stats_with_counts": _gather_stats,
        "batch_norm_elemt batch_norm_elemt.out": normalise,
        "batch_norm_backward_reduce": gradient_sums,
        "batch_norm_backward_elemt": input_gradient,
    }
    for names, function in functions.items():
        decomposition(names, FLOATS)(function)
