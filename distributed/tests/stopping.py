"""Stops a rank, as a debugger or a frozen host would, and presses Ctrl-C behind it."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import pytest
import torch.distributed as dist

STALL = 0.2  # A call that has not returned after this long is taken to be waiting.


def process_ids() -> list[int]:
    found = [0] * dist.get_world_size()
    dist.all_gather_object(found, os.getpid())
    return found


@contextmanager
def stopped(process: int) -> Iterator[None]:
    os.kill(process, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(process, signal.SIGCONT)


@contextmanager
def within(seconds: float, what: str) -> Iterator[None]:
    start = time.monotonic()
    yield
    assert time.monotonic() - start < seconds, what


def interrupt(call: Callable[[], object], what: str) -> None:
    """Repeats the call until it waits. Ctrl-C then comes from a Python thread, which runs only if the GIL is free."""
    returns, pressed_at = 0, 0.0

    def press() -> None:
        nonlocal pressed_at
        seen = -1
        while seen != returns:
            seen = returns
            time.sleep(STALL)
        pressed_at = time.monotonic()
        os.kill(os.getpid(), signal.SIGINT)

    thread = threading.Thread(target=press, daemon=True)
    with pytest.raises(KeyboardInterrupt):
        thread.start()
        while True:
            call()
            returns += 1
    delay = time.monotonic() - pressed_at
    print(f"{what}: KeyboardInterrupt after {delay:.2f} s")
    assert delay < 1, what
    thread.join()
