"""The list of C++ files that are older than the clang-tidy rules. It only shrinks."""

from __future__ import annotations

import subprocess
from collections.abc import Collection
from pathlib import Path

LIST = Path("tools/tidy/exempt.txt")
# No file that was added after this commit may be listed.
BASELINE = "b33240c"


def read() -> list[str]:
    return [line for line in LIST.read_text().splitlines() if not line.startswith("#")]


def prune(existing: Collection[str]) -> None:
    lines = LIST.read_text().splitlines()
    LIST.write_text("".join(f"{line}\n" for line in lines if line.startswith("#") or line in existing))


def check(existing: Collection[str]) -> bool:
    """Prints each line that should not be there, and returns whether there was none."""
    listed = read()
    problems = [f"{name} no longer exists" for name in listed if name not in existing]
    tree = subprocess.run(["git", "ls-tree", "-r", "--name-only", BASELINE], capture_output=True, text=True)
    if tree.returncode == 0:  # A shallow clone lacks the commit.
        old = set(tree.stdout.splitlines())
        problems += [f"{name} was added after {BASELINE}" for name in listed if name not in old]
    for problem in problems:
        print(f"{LIST}: {problem}. Remove its line.")
    return not problems
