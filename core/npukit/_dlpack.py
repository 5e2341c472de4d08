"""Lets `torch.from_dlpack` take an npu tensor.

Torch has no hook for this: `Tensor.__dlpack_device__` knows a plug-in's device only under a name that none can have.
Other devices still go to it.
"""

import functools
from typing import Any

import torch
from torch.utils.dlpack import DLDeviceType


def register() -> None:
    original = torch.Tensor.__dlpack_device__

    @functools.wraps(original)
    def dlpack_device(self: torch.Tensor) -> Any:
        return (DLDeviceType.kDLExtDev, self.device.index) if self.device.type == "npu" else original(self)

    torch.Tensor.__dlpack_device__ = dlpack_device  # type: ignore[method-assign]
