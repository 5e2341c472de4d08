"""Notices a deleted working directory, in which importing torch ends the process with a message about MKL."""

import os
import sys

DELETED = "The working directory has been deleted. Change to another."


def exists() -> bool:
    try:
        os.getcwd()
    except FileNotFoundError:
        return False
    return True


def stops_import() -> bool:
    is_needed = "torch" not in sys.modules or "" in sys.path  # pkgutil looks into each entry.
    return is_needed and not exists()


def import_error() -> BaseException:
    is_a_command = sys.argv[:1] == ["-m"]  # `python -m npukit` gives one line, as `npukit` does.
    return SystemExit(f"npukit: {DELETED}") if is_a_command else ImportError(DELETED)
