"""Mends what transformers' continuous batching does on a device that it does not know."""

import copy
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
BATCH_TOKENS_ON_HOST = 512


def _shares_host_memory(index: int) -> bool:
    return bool(runtime.describe_device(index)["host_addressable"])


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
    if _shares_host_memory(index):
        spare *= SHARE_OF_HOST_MEMORY
    return torch.device("npu", index), reserved + int(spare), reserved, memory.memory_allocated()


def _stream(theirs: Any, device: torch.device) -> Any:
    """transformers writes a batch's inputs on the default stream, and would read them on another without a wait."""
    return streams.default_stream(device) if device.type == "npu" else theirs(device)


def _resolved_config(theirs: Any, *others: Any, **arguments: Any) -> Any:
    """transformers sizes its cache by running its largest batch, by default of 8,192 tokens: minutes on a CPU."""
    device, config = arguments.get("device"), arguments.get("cb_config")
    is_host = device is not None and device.type == "npu" and _shares_host_memory(devices.index_of(device))
    if is_host and config is not None and config.max_batch_tokens is None:
        arguments["cb_config"] = copy.copy(config)
        arguments["cb_config"].max_batch_tokens = BATCH_TOKENS_ON_HOST
    return theirs(*others, **arguments)


# The functions that each module imports, and ours. Releases differ in which modules do.
OVERRIDES: dict[str, dict[str, Any]] = {
    "cache": {"get_device_and_memory_breakdown": _breakdown},
    "continuous_api": {
        "get_device_and_memory_breakdown": _breakdown,
        "resolve_continuous_batching_config": _resolved_config,
    },
    "input_outputs": {"create_device_stream": _stream},
}


def _override(module: str) -> None:
    names = vars(sys.modules[f"{PACKAGE}.{module}"])
    for function, ours in OVERRIDES[module].items():
        if function in names:
            names[function] = partial(ours, names[function])


def register() -> None:
    """Acts once transformers has imported its continuous batching."""
    for module in OVERRIDES:
        when_imported(f"{PACKAGE}.{module}", partial(_override, module))
