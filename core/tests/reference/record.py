"""Rewrites fallbacks.txt, or on another release of torch that release's file, from a run of the databases.

Arguments go to pytest, so `-k linalg` does those cases alone.
"""

import fcntl
import os
import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path("core/tests/reference")


def merged(listed, met, is_everything):
    if is_everything:
        return {op: listed.get(op, True) for op in met}
    return {op: op in met for op in listed.keys() | met}


def record(arguments):
    from core.tests.reference import fallbacks, share

    fallbacks.recorded = {}
    tests = [str(FOLDER / name) for name in ("ops_test.py", "modules_test.py")]
    status = pytest.main(["-p", "no:cacheprovider", "--import-mode=importlib", "-q", *tests, *arguments])
    with Path(os.environ["BUILD_WORKSPACE_DIRECTORY"], FOLDER, fallbacks.FILE.name).open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # Several parts may be recorded at once.
        file.seek(0)
        table = fallbacks.INHERITED | fallbacks.parse(file.read())
        for case, met in fallbacks.recorded.items():
            table[case] = merged(table.get(case, {}), met, share.EVERYTHING)
        file.seek(0)
        file.truncate()
        file.write(fallbacks.render(table))
    return status


if __name__ == "__main__":
    if "TEST_EVERYTHING" in os.environ:
        sys.exit(record(sys.argv[1:]))
    # Every sample first, and then the share, which tells the two kinds apart.
    runs = [subprocess.run([sys.executable, *sys.argv], env=os.environ | {"TEST_EVERYTHING": flag}) for flag in "10"]
    sys.exit(max(run.returncode for run in runs))
