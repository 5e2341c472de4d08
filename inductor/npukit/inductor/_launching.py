"""What generated code imports. Inductor's caches keep that code, so it runs in processes that compiled nothing."""

import functools
import logging
from collections.abc import Sequence

import torch

from npukit import _C
from npukit._C import allocate
from npukit.inductor import _encoding
from npukit.inductor._emitting import Function
from npukit.inductor._replaying import Replaying
from npukit.inductor._unfused import Unfused

__all__ = ["Replaying", "allocate", "program", "restrided", "unfused"]

log = logging.getLogger("npukit.inductor")


def unfused(
    name: str,
    device: str,
    encoded: str,
    messages: Sequence[str] = (),
    reason: str | None = None,
    functions: Sequence[Function] = (),
) -> Unfused:
    """A loop that runs as eager ops. With a reason, it was meant to be a program."""
    if reason:
        log.warning("%s runs as separate ops, because %s.", name, reason)
    return Unfused(name if reason else None, torch.device(device), _encoding.decode(name, encoded), messages, functions)


def program(name: str, device: str, encoded: str, messages: Sequence[str] = ()) -> _C.Program:
    """A loop that runs as one launch, or as eager ops if the driver declines it."""
    serialized = _encoding.decode(name, encoded).serialize()
    if_declined = functools.cache(functools.partial(unfused, name, device, encoded, messages))
    return _C.Program(name, torch.device(device).index, serialized, messages, if_declined)


def restrided(tensor: torch.Tensor, strides: tuple[int, ...]) -> torch.Tensor:
    """The tensor itself if its elements lie as these strides say, or else a copy in which they do."""
    if (actual := tensor.stride()) == strides or tensor.numel() == 0:
        return tensor
    if all(size == 1 or ours == theirs for size, ours, theirs in zip(tensor.shape, actual, strides, strict=True)):
        return tensor
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)
