"""The state of autocast. Its policies are in npukit-amp."""

import torch

from _npukit import runtime
from npukit._npu.devices import current_device

__all__ = [
    "get_amp_supported_dtype",
    "get_autocast_dtype",
    "is_autocast_enabled",
    "set_autocast_dtype",
    "set_autocast_enabled",
]


def get_amp_supported_dtype() -> list[torch.dtype]:
    """Returns those of float16, bfloat16 and float32 that the current device supports, or [] with no device.

    `torch.autocast` calls this even to turn itself off, so it does not start the device.
    """
    try:
        names = runtime.describe_device(current_device() if runtime.is_running() else 0)["dtypes"]
    except RuntimeError:  # There is no device. Torch then warns, and leaves autocast off.
        return []
    return [getattr(torch, name) for name in ("float16", "bfloat16", "float32") if name in names]


def is_autocast_enabled() -> bool:
    """Returns whether autocast is on for npu in this thread."""
    return torch.is_autocast_enabled("npu")


def set_autocast_enabled(enable: bool) -> None:
    """Turns autocast for npu on or off in this thread. `torch.autocast("npu")` does that for a block."""
    torch.set_autocast_enabled("npu", enable)


def get_autocast_dtype() -> torch.dtype:
    """Returns the lower-precision dtype that autocast uses for npu in this thread."""
    return torch.get_autocast_dtype("npu")


def set_autocast_dtype(dtype: torch.dtype) -> None:
    """Sets the lower-precision dtype that autocast uses for npu in this thread."""
    torch.set_autocast_dtype("npu", dtype)
