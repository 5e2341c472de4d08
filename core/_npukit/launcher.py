"""What the process that started the local ranks, such as torchrun, had before it changed anything for them."""

import os
import re
from contextlib import suppress
from pathlib import Path

from _npukit import affinity


def _started_with(process: int, variable: str) -> bool:
    with suppress(OSError):
        entries = Path(f"/proc/{process}/environ").read_bytes().split(b"\0")
        return any(entry.startswith(f"{variable}=".encode()) for entry in entries)
    return False


def _find() -> int:
    """The nearest ancestor that is no part of this rank, as a script that wraps the program is."""
    process = os.getppid()
    with suppress(OSError):
        while _started_with(process, "LOCAL_RANK"):
            status = Path(f"/proc/{process}/status").read_bytes()
            process = int(re.findall(rb"\nPPid:\s*(\d+)", status)[0])
    return process


def started_with(variable: str) -> bool:
    """Whether the variable was set when the launcher itself started."""
    return _started_with(_find(), variable)


def cores() -> set[int]:
    """The cores that the launcher may use. Empty if they cannot be read."""
    with suppress(OSError):
        return affinity.unbound(os.sched_getaffinity(_find()))
    return set()
