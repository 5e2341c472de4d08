"""Which devices there are, and which is current."""

import warnings
from dataclasses import dataclass
from typing import Any

import torch

from _npukit import runtime

__all__ = [
    "can_device_access_peer",
    "current_device",
    "device",
    "device_count",
    "device_of",
    "get_device_name",
    "get_device_properties",
    "init",
    "is_available",
    "is_bf16_supported",
    "is_initialized",
    "set_device",
    "synchronize",
]

Device = torch.device | str | int | None

# Other types of device that stand for npu. `transfer_to_npu` adds "cuda".
ALSO_NPU: set[str] = set()


def index_of(device: Device, optional: bool = True) -> int:
    """The index that an argument names. With none, the current device's."""
    if isinstance(device, int):
        return device
    if device is not None:
        device = torch.device(device)
        if device.type != "npu" and device.type not in ALSO_NPU:
            raise ValueError(f"Expected a npu device, but got: {device}")
        if device.index is not None:
            return device.index
    if not optional:
        raise ValueError(f"Expected a torch.device with a specified index or an integer, but got: {device}")
    return current_device() if runtime.is_running() else 0  # Asking torch would start the device.


def init() -> None:
    """Starts the device. Its first use does that too."""
    runtime.start()


def is_initialized() -> bool:
    return runtime.is_running()


def device_count() -> int:
    """Loads the driver but starts nothing, so the process can still fork. Warns and gives 0 if that fails."""
    try:
        return runtime.device_count()
    except runtime.DriverError as error:
        warnings.warn(f"npu is not available. {error}", stacklevel=2)
        return 0


def is_available() -> bool:
    return device_count() > 0


def current_device() -> int:
    return torch.accelerator.current_device_index()


def set_device(device: Device) -> None:
    """Makes a device current in this thread. A negative index does nothing."""
    if (index := index_of(device, optional=False)) >= 0:
        runtime.describe_device(index)  # Torch would cut a large index down to 8 bits.
        torch.accelerator.set_device_index(index)


class device:  # noqa: N801
    """A context in which a device is current. A negative index does nothing."""

    def __init__(self, device: Device) -> None:
        self.idx = index_of(device)
        self.prev_idx = -1

    def __enter__(self) -> None:
        if self.idx >= 0:
            self.prev_idx = current_device()
            set_device(self.idx)

    def __exit__(self, *exception: object) -> None:
        set_device(self.prev_idx)


class device_of(device):  # noqa: N801
    """A context in which the device of a tensor or a storage is current, if that is an npu."""

    def __init__(self, obj: Any) -> None:
        super().__init__(obj.device.index if obj.device.type == "npu" else -1)


def synchronize(device: Device = None) -> None:
    """Waits for every stream of a device, and raises an error that their work met."""
    runtime.synchronize(index_of(device))


@dataclass(frozen=True)
class DeviceProperties:
    name: str
    total_memory: int
    multi_processor_count: int
    host_addressable: bool
    dtypes: tuple[torch.dtype, ...]  # Those that it computes in.


def get_device_properties(device: Device = None) -> DeviceProperties:
    facts = runtime.describe_device(index_of(device))
    facts["dtypes"] = tuple(getattr(torch, name) for name in facts["dtypes"])
    return DeviceProperties(**facts)


def get_device_name(device: Device = None) -> str:
    return get_device_properties(device).name


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return torch.bfloat16 in get_device_properties().dtypes


def can_device_access_peer(device: Device, peer_device: Device) -> bool:
    first, second = index_of(device), index_of(peer_device)
    return all(get_device_properties(index).host_addressable for index in (first, second)) and first != second
