"""What Dynamo and Inductor ask of a device."""

from typing import Any

import torch
from torch._dynamo.device_interface import DeviceInterface, register_interface_for_device

from _npukit import runtime

npu: Any = torch.get_device_module("npu")

SAME_AS_IN_MODULE = """
    current_device set_device device_count is_available stream current_stream set_stream synchronize is_bf16_supported
    memory_allocated get_device_properties
"""


def _exchange_device(index: int) -> int:
    before: int = npu.current_device()
    npu.set_device(index)
    return before


def _set_stream_by_id(stream_id: int, device_index: int, device_type: int) -> None:
    npu.set_stream(npu.Stream(stream_id=stream_id, device_index=device_index, device_type=device_type))


def install() -> None:
    """Registers Dynamo's interface for npu and for each of its devices."""
    functions: dict[str, Any] = {name: getattr(npu, name) for name in SAME_AS_IN_MODULE.split()} | {
        "exchange_device": _exchange_device,
        "maybe_exchange_device": _exchange_device,
        "_set_stream_by_id": _set_stream_by_id,
        "get_raw_stream": lambda index: npu.current_stream(index).stream_id,
        "get_compute_capability": lambda device=None: 0,
    }
    methods = {name: staticmethod(function) for name, function in functions.items()}
    classes = {"device": npu.device, "Stream": npu.Stream, "Event": npu.Event, "Worker": type("Worker", (), methods)}
    interface = type("NpuInterface", (DeviceInterface,), methods | classes)
    for name in ["npu", *(f"npu:{index}" for index in range(runtime.MAX_DEVICES))]:
        register_interface_for_device(name, interface)
