"""Lets DLPack take an npu tensor, on the consumer's stream.

Torch has no hook for this: `Tensor.__dlpack_device__` knows a plug-in's device only under a name that none can have,
and `Tensor.__dlpack__` orders only CUDA's streams. Other devices still go to them.
"""

import functools
from typing import Any

import torch
from torch.utils.dlpack import DLDeviceType

from npukit._npu import streams

NO_ORDER = -1


def _order(device: torch.device, handle: int | None) -> None:
    """Puts the work so far on the current stream before the consumer's. None stands for the default stream."""
    producer = streams.current_stream(device)
    consumer = streams.default_stream(device) if handle is None else streams.with_handle(handle, device)
    if consumer is None:
        producer.synchronize()  # A stream that is not ours cannot be made to wait.
    elif consumer != producer:
        consumer.wait_stream(producer)


def register() -> None:
    original_device = torch.Tensor.__dlpack_device__
    original_export = torch.Tensor.__dlpack__

    @functools.wraps(original_device)
    def dlpack_device(self: torch.Tensor) -> Any:
        return (DLDeviceType.kDLExtDev, self.device.index) if self.device.type == "npu" else original_device(self)

    @functools.wraps(original_export)
    def dlpack(self: torch.Tensor, *, stream: Any = NO_ORDER, **options: Any) -> Any:
        capsule = original_export(self, stream=stream, **options)  # First, since it may queue a copy.
        if stream != NO_ORDER and self.device.type == "npu":
            _order(self.device, stream)
        return capsule

    torch.Tensor.__dlpack_device__ = dlpack_device  # type: ignore[method-assign]
    torch.Tensor.__dlpack__ = dlpack  # type: ignore[method-assign]
