"""Random numbers that are the same on every device. Only the worker processes import this."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

PERIOD = 65521  # A prime, so that it lines up with no tensor's rows.
GREATEST_BIAS = 0.02


def uniform(shape: Sequence[int], device: str | torch.device) -> Tensor:
    """Float32 in [0, 1), from the CPU's generator.

    Drawing a gigabyte there would take seconds. So the device adds each of a few numbers to each of a few others, which
    rounds alike everywhere.
    """
    count = math.prod(shape)
    rows = torch.rand(math.ceil(count / PERIOD), 1).to(device)
    columns = torch.rand(min(count, PERIOD)).to(device)
    return (rows + columns).view(-1)[:count].frac().view(*shape)


def centred(shape: Sequence[int], device: str | torch.device, deviation: float = 1) -> Tensor:
    """Likewise, with a mean of 0."""
    return uniform(shape, device).sub_(0.5).mul_(deviation * math.sqrt(12))


def randomize(model: nn.Module) -> None:
    """Replaces the weights that the device's own generator has drawn. Each layer keeps the size of its input."""
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.dim() > 1:
                fan_in = math.prod(parameter.shape[1:])
                parameter.copy_(centred(parameter.shape, parameter.device, deviation=fan_in**-0.5))
            elif name.endswith("bias"):
                parameter.copy_(uniform(parameter.shape, parameter.device) * GREATEST_BIAS)
