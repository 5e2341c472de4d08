"""Mends what transformers' continuous batching does on a device that it does not know."""

import sys
from functools import partial
from typing import Any

import torch

from _npukit import runtime
from npukit._import_hooks import when_imported
from npukit._npu import devices, memory, streams

PACKAGE = "transformers.generation.continuous_batching"
# transformers takes 90% of an accelerator's memory, but 60% of memory that the rest of the system shares.
SHARE_OF_HOST_MEMORY = 0.6 / 0.9


def _breakdown(theirs: Any) -> Any:
    """The device, and its total, reserved and allocated bytes. transformers would size its cache by the host's.

    It does not say where the model is, so any tensor on npu counts as a sign.
    """
    if not runtime.is_running() or memory.memory_allocated() == 0:
        return theirs()
    index = devices.current_device()
    memory.empty_cache()
    free, total = memory.mem_get_info()
    reserved = memory.memory_reserved()
    spare = min(free, total * memory.get_per_process_memory_fraction() - reserved)
    if runtime.describe_device(index)["host_addressable"]:
        spare *= SHARE_OF_HOST_MEMORY
    return torch.device("npu", index), reserved + int(spare), reserved, memory.memory_allocated()


def _stream(theirs: Any, device: torch.device) -> Any:
    """transformers writes a batch's inputs on the default stream, and would read them on another without a wait."""
    return streams.default_stream(device) if device.type == "npu" else theirs(device)


# The function that each module imports, and ours. Releases differ in which modules do.
OVERRIDES: dict[str, tuple[str, Any]] = {
    "cache": ("get_device_and_memory_breakdown", _breakdown),
    "continuous_api": ("get_device_and_memory_breakdown", _breakdown),
    "input_outputs": ("create_device_stream", _stream),
}


def _override(module: str, function: str, ours: Any) -> None:
    names = vars(sys.modules[module])
    if function in names:
        names[function] = partial(ours, names[function])


def register() -> None:
    """Acts once transformers has imported its continuous batching."""
    for name, override in OVERRIDES.items():
        when_imported(f"{PACKAGE}.{name}", partial(_override, f"{PACKAGE}.{name}", *override))
