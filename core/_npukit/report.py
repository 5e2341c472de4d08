"""What NPUKIT_REPORT=1 prints when a process that has used the device ends."""

import os
import sys
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from _npukit import runtime

MOST_ROWS = 15
# The packages whose frames are passed over, to find the user's line. A frontend adds its own.
LIBRARIES = {"torch", "npukit", "_npukit"}


def is_library(filename: str) -> bool:
    """Whether a source file is Python's own or belongs to one of `LIBRARIES`."""
    folders = (getattr(sys.modules.get(name), "__path__", []) for name in LIBRARIES)
    return filename.startswith(("<frozen", *(folder + os.sep for found in folders for folder in found)))


def shortened(path: Path) -> Path:
    """The path relative to the working directory, if it is below that."""
    with suppress(ValueError, FileNotFoundError):  # It is elsewhere, or the working directory has been deleted.
        return path.relative_to(Path.cwd())
    return path


def caller(frames: list[dict[str, Any]]) -> str:
    """The innermost line that is neither torch's nor ours."""
    for frame in frames:
        if not is_library(frame["filename"]):
            return f"{shortened(Path(frame['filename']))}:{frame['line']}"
    return "a thread of torch's, such as autograd's"


def section(title: str, rows: list[tuple[str, list[Any], int, int]], has_callers: bool = True) -> list[str]:
    """The lines of one table. A row is a name, a stack, a count and nanoseconds; the slowest come first."""
    totals: dict[str, list[int]] = defaultdict(lambda: [0, 0])
    for name, frames, count, nanoseconds in rows:
        total = totals[f"{name}, at {caller(frames)}" if has_callers else name]
        total[:] = total[0] + nanoseconds, total[1] + count
    ranked = sorted(((time, count, label) for label, (time, count) in totals.items()), reverse=True)
    if rest := ranked[MOST_ROWS:]:
        ranked[MOST_ROWS:] = [(sum(row[0] for row in rest), sum(row[1] for row in rest), f"{len(rest)} others")]
    lines = [f"  {nanoseconds / 1e6:>10.2f} ms {count:>8}x  {label}" for nanoseconds, count, label in ranked]
    return [title, *(lines or ["  None"])]


def show() -> None:
    """Prints the report on stderr, unless the device was never started."""
    if not runtime.is_running():
        return
    report = runtime.report()
    lines = [f"\nnpukit report of process {os.getpid()}", *section("Kernels by time", report["kernels"], False)]
    lines += section("Fallbacks", report["fallbacks"]) + section("Waits for the device", report["waits"])
    lines.append("Peak memory")
    for index, (allocated, reserved) in enumerate(report["peaks"]):
        lines.append(
            f"  npu:{index}  {runtime.format_size(allocated)} allocated, {runtime.format_size(reserved)} reserved"
        )
    # The program's own output comes first. Either stream may be closed, or a pipe that nobody reads any more.
    for stream, text in ((sys.stdout, ""), (sys.stderr, "\n".join(lines) + "\n")):
        with suppress(OSError, ValueError):
            print(text, end="", file=stream, flush=True)
