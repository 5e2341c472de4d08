"""What NPUKIT_REPORT=1 prints when a process that has used the device ends."""

import os
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from _npukit import runtime

MOST_ROWS = 15
LIBRARIES = {"torch", "npukit", "_npukit", "torch_npu"}


def is_library(filename: str) -> bool:
    folders = (getattr(sys.modules.get(name), "__path__", []) for name in LIBRARIES)
    return filename.startswith(("<frozen", *(folder + os.sep for found in folders for folder in found)))


def caller(frames: list[dict[str, Any]]) -> str:
    """The innermost line that is neither torch's nor ours."""
    for frame in frames:
        if not is_library(frame["filename"]):
            path = Path(frame["filename"])
            return f"{path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path}:{frame['line']}"
    return "a thread of torch's, such as autograd's"


def section(title: str, rows: list[tuple[str, list[Any], int, int]], has_callers: bool = True) -> list[str]:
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
    sys.stdout.flush()
    sys.stderr.write("\n".join(lines) + "\n")
