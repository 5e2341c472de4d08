"""Tensors that share memory with the device's own software, such as CUDA, through DLPack."""

from typing import Any

import torch
from torch.utils.dlpack import DLDeviceType

from npukit import _C
from npukit._npu.devices import Device, current_device, device_count, index_of

__all__ = ["as_native", "from_dlpack"]

_NO_ORDER = -1
_DEFAULT_STREAM = 0
_VERSION = (1, 0)


def _native_device(index: int) -> tuple[DLDeviceType, int]:
    kind, number = _C.native_device(index)
    return DLDeviceType(kind), number


class NativeTensor:
    """An npu tensor as DLPack's consumers see a tensor of the device's own software."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor = tensor
        self._device = _native_device(tensor.device.index)

    def __dlpack_device__(self) -> tuple[DLDeviceType, int]:
        return self._device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if stream is not None and (type(stream) is not int or stream < _NO_ORDER):
            raise ValueError(f"stream must be None, -1 or the handle of a stream, not {stream!r}")
        if dl_device is not None and tuple(dl_device) != self._device:
            return self._tensor.__dlpack__(max_version=max_version, dl_device=dl_device, copy=copy)  # type: ignore[arg-type]
        if self._tensor.is_neg():
            raise BufferError("Can't export tensors with the negative bit set. Call resolve_neg() first.")
        tensor = self._tensor.clone() if copy else self._tensor
        capsule = tensor.__dlpack__(stream=_NO_ORDER, max_version=max_version)
        _C.make_native(capsule, tensor, None if stream == _NO_ORDER else stream or _DEFAULT_STREAM)
        return capsule


def as_native(tensor: torch.Tensor) -> NativeTensor:
    """Returns an object through which any `from_dlpack` shares an npu tensor's memory, as the device's own software's.

    With the CUDA driver, `torch.from_dlpack(as_native(x))` is a cuda tensor, and with the host driver a CPU tensor. The
    consumer's work comes after what the current stream has been given by then. `torch.cuda` has no such function.
    """
    if not isinstance(tensor, torch.Tensor) or tensor.device.type != "npu":
        found = f"one on {tensor.device}" if isinstance(tensor, torch.Tensor) else type(tensor).__name__
        raise TypeError(f"as_native takes an npu tensor, not {found}")
    return NativeTensor(tensor)


def _device_with(native: tuple[int, int]) -> int:
    """The current device, unless only another one is that native device."""
    current = current_device()
    return next((index for index in (current, *range(device_count())) if _native_device(index) == native), current)


def from_dlpack(source: Any, device: Device = None) -> torch.Tensor:
    """Returns an npu tensor that shares the memory of an array of the device's own software, or of its DLPack capsule.

    With the CUDA driver that may be a cuda tensor, and with the host driver a CPU tensor or a NumPy array. `device`
    defaults to the one that holds the memory. The current stream waits for the producer's, except with a capsule.
    Read-only memory, or that of any other device, raises `BufferError`. `torch.cuda` has no such function.
    """
    if isinstance(source, torch.Tensor) and source.device.type == "npu":
        raise TypeError("The tensor is on npu already. To make another over its memory, use torch.from_dlpack.")
    if isinstance(source, torch.Tensor) and source.is_neg():
        raise BufferError("Can't import tensors with the negative bit set. Call resolve_neg() first.")
    if type(source).__name__ == "PyCapsule":
        return _C.import_capsule(source, index_of(device))
    if not hasattr(source, "__dlpack__"):
        raise TypeError(f"from_dlpack takes an object with __dlpack__, or a capsule, not {type(source).__name__}")
    native = tuple(source.__dlpack_device__())
    index = _device_with(native) if device is None else index_of(device)
    # Another device's producer must not be given our stream. The import then says what is wrong.
    stream = _C.native_stream(index) if _native_device(index) == native else None
    try:
        capsule = source.__dlpack__(stream=stream, max_version=_VERSION)
    except TypeError:  # It is older than DLPack 1.0.
        capsule = source.__dlpack__(stream=stream)
    return _C.import_capsule(capsule, index)
