"""Lets autograd's threads come to rest before Python ends.

A device's thread releases a backward's Python objects after `backward()` has returned. If the interpreter is ending by
then, the thread is killed inside a destructor, and the process aborts. A forked child has no such thread, and need not
wait.
"""

import atexit
import os
import re
import time
from contextlib import suppress
from pathlib import Path

from _npukit import runtime

LONGEST_WAIT, NAP = 2.0, 0.002


def _activity() -> list[str]:
    """Each such thread's state, and how often it has been switched out."""
    found = []
    for status in Path("/proc/self/task").glob("*/status"):
        with suppress(OSError):
            if "pt_autograd" in (text := status.read_text(errors="replace")):
                found += re.findall(r"^(?:State|\w*ctxt_switches):\s*(\w+)", text, re.MULTILINE)
    return found


def wait_for_autograd() -> None:
    deadline, before = time.monotonic() + LONGEST_WAIT, _activity() if runtime.is_running() else []
    while before and time.monotonic() < deadline:
        time.sleep(NAP)
        if (now := _activity()) == before and "R" not in now:
            return
        before = now


def forget_parents_threads(parent: int) -> None:
    """Torch counts them in a forked child too, and would wait 10 s for them to end."""
    if os.getpid() != parent and not _activity():
        os.environ["TORCH_AUTOGRAD_SHUTDOWN_WAIT_LIMIT"] = "0"


def register() -> None:
    atexit.register(wait_for_autograd)
    atexit.register(forget_parents_threads, os.getpid())
