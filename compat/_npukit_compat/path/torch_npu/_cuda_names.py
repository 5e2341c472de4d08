"""The names of `torch.cuda` that the original has, and core leaves out."""

import dataclasses
import os
import re
import time
import uuid
from typing import Any

import torch

from npukit._npu import devices, memory, streams
from npukit._npu.devices import Device

__all__ = ["ExternalStream", "get_device_capability", "get_device_properties", "ipc_collect", "utilization"]

_raw_allocations: dict[int, torch.Tensor] = {}


@dataclasses.dataclass(frozen=True)
class DeviceProperties(devices.DeviceProperties):
    """npukit's device properties, with the original's further fields."""

    cube_core_num: int
    vector_core_num: int
    uuid: uuid.UUID


def get_device_properties(device: Device = None) -> DeviceProperties:
    """Returns the properties of a device, by default the current one, with any NPUKIT_PROFILE applied.

    They are `name`, `total_memory`, `multi_processor_count`, `host_addressable`, `dtypes` and `uuid`. The original's
    `cube_core_num` and `vector_core_num` both equal `multi_processor_count`.
    """
    ours = devices.get_device_properties(device)
    identity = uuid.uuid5(uuid.NAMESPACE_OID, f"{os.uname().nodename} {ours.name} {devices.index_of(device)}")
    cores = ours.multi_processor_count
    return DeviceProperties(**vars(ours), cube_core_num=cores, vector_core_num=cores, uuid=identity)


def get_device_capability(device: Device = None) -> tuple[int, int] | None:
    """Returns TORCH_NPU_DEVICE_CAPABILITY as (major, minor), or None if that variable is not set."""
    devices.get_device_properties(device)
    if not (text := os.environ.get("TORCH_NPU_DEVICE_CAPABILITY")):
        return None
    if not (match := re.fullmatch(r"(\d{1,4})\.(\d{1,4})", text.strip())):
        raise ValueError(f'TORCH_NPU_DEVICE_CAPABILITY is "{text}". Choose MAJOR.MINOR, such as 8.0.')
    return int(match[1]), int(match[2])


def utilization(device: Device = None) -> int:
    """Samples the current stream of a device for about 10 ms, and returns the percentage in which it was busy."""
    stream, busy = streams.current_stream(device), 0
    for _ in range(10):
        busy += not stream.query()
        time.sleep(0.001)
    return 10 * busy


def ipc_collect() -> None:
    """Does nothing: shared memory is freed with its last user, so there is none to collect."""


class ExternalStream(streams.Stream):
    """The existing npu stream whose `npu_stream` handle is `stream_ptr`. Any other pointer raises `ValueError`."""

    def __new__(cls, stream_ptr: int, device: Device = None) -> Any:
        found = streams.with_handle(stream_ptr, device)
        if found is None:
            raise ValueError(f"{stream_ptr:#x} is no stream of {streams.default_stream(device).device}")
        return super().__new__(
            cls, stream_id=found.stream_id, device_index=found.device_index, device_type=found.device_type
        )

    def __init__(self, stream_ptr: int, device: Device = None) -> None:
        pass


def caching_allocator_alloc(size: int, device: Device = None, stream: torch.Stream | int | None = None) -> int:
    """Allocates `size` bytes from the caching allocator, and returns their address.

    `stream` is a stream or its `npu_stream` handle, by default the current one. Free the memory with
    `caching_allocator_delete`.
    """
    chosen = ExternalStream(stream, device) if isinstance(stream, int) else stream
    with streams.stream(chosen):
        block = torch.empty(size, dtype=torch.uint8, device=torch.device("npu", devices.index_of(device)))
    _raw_allocations[block.data_ptr()] = block
    return block.data_ptr()


def caching_allocator_delete(mem_ptr: int) -> None:
    """Frees the memory at an address that `caching_allocator_alloc` returned."""
    if _raw_allocations.pop(mem_ptr, None) is None and mem_ptr:
        raise RuntimeError(f"invalid device pointer: {mem_ptr:#x}")


MEMORY = {
    "caching_allocator_alloc": caching_allocator_alloc,
    "caching_allocator_delete": caching_allocator_delete,
    "max_memory_cached": memory.max_memory_reserved,
    "memory_cached": memory.memory_reserved,
    "reset_max_memory_allocated": memory.reset_peak_memory_stats,
    "reset_max_memory_cached": memory.reset_peak_memory_stats,
}
