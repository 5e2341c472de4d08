"""What generated code imports. Inductor's caches keep that code, so it runs in processes that compiled nothing."""

import functools
import logging
from collections.abc import Sequence

import torch

from npukit import _C
from npukit._C import allocate
from npukit.inductor._replaying import Replaying
from npukit.inductor._unfused import Unfused

__all__ = ["Replaying", "allocate", "program", "restrided", "unfused"]

log = logging.getLogger("npukit.inductor")


def unfused(name: str, device: str, text: str, messages: Sequence[str] = (), reason: str | None = None) -> Unfused:
    """A loop that runs as eager ops. With a reason, it was meant to be a program."""
    if reason:
        log.warning("%s runs as separate ops, because %s.", name, reason)
    return Unfused(name if reason else None, torch.device(device), text, messages)


def program(name: str, device: str, text: str, messages: Sequence[str] = ()) -> _C.Program:
    if_declined = functools.cache(functools.partial(unfused, name, device, text, messages))
    return _C.Program(name, torch.device(device).index, text, messages, if_declined)


def restrided(tensor: torch.Tensor, strides: tuple[int, ...]) -> torch.Tensor:
    if (actual := tensor.stride()) == strides or tensor.numel() == 0:
        return tensor
    if all(size == 1 or ours == theirs for size, ours, theirs in zip(tensor.shape, actual, strides, strict=True)):
        return tensor
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)
