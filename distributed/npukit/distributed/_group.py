"""Builds a process group whose backend is npuccl."""

import atexit
import json
import weakref
from contextlib import ExitStack
from typing import Any

import torch
import torch.distributed as dist

from _npukit import runtime
from npukit.distributed import _C, _neighbours

_groups: weakref.WeakSet[Any] = weakref.WeakSet()


def _driver_with_collectives() -> str | None:
    try:
        name: str = runtime.describe_driver()["name"]
    except runtime.DriverError:  # CPU tensors need none.
        return None
    return name if _C.driver_has_collectives() else None


def create(options: Any) -> dist.ProcessGroup:
    """A whole group, and not only a backend: torch would give it the npu tensors alone."""
    rank, size, timeout = options.group_rank, options.group_size, options.timeout
    names = list(options.global_ranks_in_group or range(size))
    store = dist.PrefixStore("npuccl", options.store)

    def gather(topic: str, value: Any) -> list[Any]:
        store.set(f"{topic}/{rank}", json.dumps(value))
        return [read(f"{topic}/{peer}", names[peer]) for peer in range(size)]

    def read(key: str, name: int) -> Any:
        try:
            store.wait([key], timeout)
        except RuntimeError as error:
            raise dist.DistBackendError(f"npuccl waited {timeout} for rank {name} to join the group") from error
        return json.loads(store.get(key))

    drivers = set(gather("drivers", _driver_with_collectives()))
    with ExitStack() as stack:
        neighbours = _neighbours.meet(rank, gather, timeout.total_seconds(), stack)
        gloo = dist.ProcessGroupGloo(dist.PrefixStore("gloo", store), rank, size, timeout)
        backend = _C.make_backend(gloo, names, neighbours, timeout, store, len(drivers) == 1 and None not in drivers)

    group: Any = dist.ProcessGroup(options.store, rank, size)
    group._set_default_backend(group.BackendType.CUSTOM)
    for device in ("npu", "cpu"):
        group._register_backend(torch.device(device), group.BackendType.CUSTOM, backend)
    _groups.add(group)
    return group  # type: ignore[no-any-return]


@atexit.register
def _finish() -> None:
    """Queued work is dropped at exit, but the other ranks need this one's share of theirs."""
    for group in list(_groups):
        group.shutdown()
