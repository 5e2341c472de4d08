"""What a case is made of. No module of this package imports torch until it builds a workload."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

FLOAT32_BYTES = 4


def process_memory(field: str) -> int:
    """This process's resident bytes: "VmRSS" for now, and "VmHWM" for the peak."""
    status = Path("/proc/self/status").read_text()
    (kibibytes,) = re.findall(rf"{field}:\s*(\d+) kB", status)
    return int(kibibytes) * 1024


@dataclass(frozen=True)
class Workload:
    """`run` is timed. It takes what `prepare` returns, and gives a tensor to compare the contenders by, or None."""

    run: Callable[[Any], Any]
    prepare: Callable[[], Any] = lambda: None
    trains: bool = False
    steps: float = 1  # Times are for one.
    repeats: int = 1  # Calls of `run` in each turn but the first.
    resting_memory: int = 0  # The bytes of the libraries that it imports, if its peak should leave them out.


Build = Callable[[str, str], Workload]  # From a device and the name of a language model.


@dataclass(frozen=True)
class Contender:
    """One way to run a case: ours, or a peer's, such as the CPU backend."""

    name: str
    device: str
    build: Build
    goal: float | None = None  # For a peer: its time over ours.
    environment: Mapping[str, str] = field(default_factory=dict)
    modules: tuple[str, ...] = ()  # Without these, a peer is left out.
    comparable: bool = True  # Whether it computes what we do.


@dataclass(frozen=True)
class Case:
    """A benchmark: our contender, its peers, and the conditions that they run under."""

    title: str
    ours: Contender
    peers: tuple[Contender, ...]
    tolerance: float = 1e-3
    memory_goal: float | None = None  # Our peak over that of the first peer.
    first_goal: float | None = None  # On a GPU: the first peer's time to its first result, over ours.
    component: str | None = None  # Besides core.
    cpu_flag: str | None = None  # What the goal asks of the CPU.
    cold: bool = False  # Each turn is the first in a new process, with empty caches.
    light: bool = False  # It may run in the processes of the case before, so its memory is not measured.
    neighbour: bool = False  # Another process keeps a core busy.
    # Or rehearsing for one. Its processes start with empty caches and in one math mode, its memory is the device's, and
    # its tolerance is for the norm of the outputs' difference.
    on_gpu: bool = False
    environment: Mapping[str, str] = field(default_factory=dict)

    @property
    def contenders(self) -> dict[str, Contender]:
        """All of them by name, in the order of their turns."""
        return {contender.name: contender for contender in (*self.peers, self.ours)}

    def obstacle(self) -> str | None:
        """Why it cannot run here, or None if it can."""
        if self.component and self.component not in metadata.entry_points(group="npukit.components").names:
            return f"it needs the wheel npukit-{self.component}"
        if self.cpu_flag and self.cpu_flag not in Path("/proc/cpuinfo").read_text().split():
            return f"it needs a CPU with {self.cpu_flag}"
        return None
