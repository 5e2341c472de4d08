"""The allocator's history, in the format that `torch.cuda._memory_viz` draws."""

import os
import pickle
import sys
from collections.abc import Iterable
from typing import Any

from _npukit import runtime
from npukit._npu.devices import Device

ACTIONS = ("alloc", "free_requested", "free_completed", "segment_alloc", "segment_free", "oom", "snapshot")


def _check(name: str, value: object, *choices: object) -> None:
    if value not in choices:
        raise ValueError(f"{name} is {value!r}. Choose {', '.join(map(repr, choices))}.")


def record(
    enabled: str | bool | None = "all",
    context: str | None = "all",
    stacks: str = "all",
    max_entries: int = sys.maxsize,
    device: Device = None,
    clear_history: bool = False,
    skip_actions: Iterable[str] | None = None,
) -> None:
    """Starts to record the allocator's history, or stops with `enabled=None`.

    The arguments are those of `torch.cuda.memory._record_memory_history`, but it records every device whatever `device`
    is, and stacks have only their Python frames.
    """
    _check("enabled", enabled, "all", "state", None, True, False)
    _check("context", context, "all", "alloc", "state", None)
    _check("stacks", stacks, "all", "python")
    for action in (skipped := set(skip_actions or ())):
        _check("An action to skip", action, *ACTIONS)
    if max_entries < 1:
        raise ValueError(f"max_entries is {max_entries}. Choose at least 1.")
    traces = enabled in ("all", True)
    runtime.record_memory_history(
        bool(enabled), traces, bool(context), context == "all", max_entries, skipped, clear_history
    )


def snapshot(device: Device = None) -> dict[str, Any]:
    """Returns the allocator's segments and recorded history, for every device whatever `device` is."""
    if not runtime.is_running():
        return {"segments": [], "device_traces": [[] for _ in range(runtime.device_count())]}
    return runtime.memory_snapshot()


def dump(filename: str | os.PathLike[str] = "dump_snapshot.pickle") -> None:
    """Pickles a snapshot to a file, which `python -m torch.cuda._memory_viz` can draw."""
    taken = snapshot()
    with open(filename, "wb") as file:
        pickle.dump(taken, file)
