"""`torch.npu`, which mirrors `torch.cuda` name for name."""

from typing import Any

import torch

from _npukit import runtime as _runtime
from npukit import _C
from npukit._npu import devices as _devices
from npukit._npu import memory, random, streams
from npukit._npu.devices import *  # noqa: F403
from npukit._npu.memory import *  # noqa: F403
from npukit._npu.random import *  # noqa: F403
from npukit._npu.streams import *  # noqa: F403

__all__ = ["are_compatible_impl_enabled", "get_amp_supported_dtype", "use_compatible_impl"]
__all__ += _devices.__all__ + memory.__all__ + random.__all__ + streams.__all__

# What torch looks for in a device's module.
_lazy_init = _runtime.start
_is_in_bad_fork = _runtime.is_forked_child
_get_device_index = _devices.index_of
_sleep = streams._sleep


def use_compatible_impl(is_enable: bool) -> None:
    """Chooses the variants of named kernels that follow PyTorch's own algorithms, over the driver's fastest."""
    if not isinstance(is_enable, bool):
        raise TypeError(f"is_enable must be a bool, not {type(is_enable).__name__}")
    _C.use_compatible_kernels(is_enable)


def are_compatible_impl_enabled() -> bool:
    return _C.uses_compatible_kernels()


def get_amp_supported_dtype() -> list[torch.dtype]:
    """`torch.autocast` asks for this even to turn itself off, as models do around their sensitive parts."""
    return [torch.float16, torch.bfloat16, torch.float32]


def __getattr__(name: str) -> Any:
    if name == "_initialized":  # Checkpointing saves the generator's state only if this is true.
        return _runtime.is_running()
    if name == "default_generators":
        return tuple(map(_C.default_generator, range(_runtime.device_count())))
    raise AttributeError(f"module 'torch.npu' has no attribute '{name}'")
