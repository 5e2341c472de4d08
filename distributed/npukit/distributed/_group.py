"""Builds a process group whose backend is npuccl."""

import json
import threading
import time
from concurrent.futures import Future
from contextlib import ExitStack
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from _npukit import runtime
from npukit.distributed import _C, _bound_device, _leaving, _neighbours

SHORTEST_NAP, LONGEST_NAP = 0.001, 0.05
PATIENCE_AFTER_INTERRUPT = 0.2

_bound_device.register()
_leaving.register()


def _driver_with_collectives() -> str | None:
    try:
        name: str = runtime.describe_driver()["name"]
    except runtime.DriverError:  # CPU tensors need none.
        return None
    return name if _C.driver_has_collectives() else None


def _meet(
    group_store: dist.Store,
    rank: int,
    names: list[int],
    timeout: timedelta,
    driver: str | None,
    is_cancelled: threading.Event,
) -> dist.ProcessGroup:
    store, size = dist.PrefixStore("npuccl", group_store), len(names)

    def gather(topic: str, value: Any) -> list[Any]:
        store.set(f"{topic}/{rank}", json.dumps(value))
        return [read(f"{topic}/{peer}", names[peer]) for peer in range(size)]

    def read(key: str, name: int) -> Any:
        """It polls, since the store's own wait cannot be cancelled, and keeps other threads from the store."""
        deadline, nap = time.monotonic() + timeout.total_seconds(), SHORTEST_NAP
        while not store.check([key]):
            if is_cancelled.wait(nap) or time.monotonic() > deadline:
                raise dist.DistBackendError(f"npuccl waited {timeout} for rank {name} to join the group")
            nap = min(2 * nap, LONGEST_NAP)
        return json.loads(store.get(key))

    drivers = set(gather("drivers", driver))
    driver_store = store if len(drivers) == 1 and None not in drivers else None
    with ExitStack() as stack:
        neighbours = _neighbours.meet(rank, gather, timeout.total_seconds(), stack)
        gloo: Any = dist.ProcessGroupGloo(dist.PrefixStore("gloo", store), rank, size, timeout)
        interface_count = len(gloo.options._devices)
        group: dist.ProcessGroup = _C.make_group(
            group_store, names, gloo, interface_count, neighbours, timeout, driver_store
        )
    return group


def create(store: dist.Store, rank: int, names: list[int], timeout: timedelta) -> dist.ProcessGroup:
    """A whole group, and not only a backend: torch would give it the npu tensors alone. `names` are the global ranks.

    The ranks meet in another thread, since neither the store nor Gloo lets Ctrl-C end a wait.
    """
    outcome: Future[dist.ProcessGroup] = Future()
    driver, is_cancelled = _driver_with_collectives(), threading.Event()

    def meet() -> None:
        torch.set_flush_denormal(False)  # For this thread alone, and so for Gloo's, which sum sparse tensors.
        try:
            outcome.set_result(_meet(store, rank, names, timeout, driver, is_cancelled))
        except Exception as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=meet, name="npuccl-meeting", daemon=True)
    thread.start()
    try:
        return outcome.result()
    finally:
        is_cancelled.set()
        thread.join(PATIENCE_AFTER_INTERRUPT)
