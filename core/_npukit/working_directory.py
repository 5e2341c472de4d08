"""Notices a deleted working directory, in which importing torch ends the process with a message about MKL."""

import os
import sys

DELETED = "The working directory has been deleted. Change to another."


def exists() -> bool:
    """Whether the working directory is still there."""
    try:
        os.getcwd()
    except FileNotFoundError:
        return False
    return True


def stops_import() -> bool:
    """Whether `import npukit` would fail because the working directory has been deleted."""
    is_needed = "torch" not in sys.modules or "" in sys.path  # pkgutil looks into each entry.
    return is_needed and not exists()


def import_error() -> BaseException:
    """What `import npukit` raises when `stops_import()` is true."""
    is_a_command = sys.argv[:1] == ["-m"]  # `python -m npukit` gives one line, as `npukit` does.
    return SystemExit(f"npukit: {DELETED}") if is_a_command else ImportError(DELETED)
