"""The subcommands that need no torch, and what all subcommands share.

A subcommand is a module. Its docstring is its help, `configure(parser)` adds its flags and `main(options)` runs it.
Another package adds one by naming such a module in the entry-point group `npukit.commands`. `npukit --help` imports
them all, so each imports torch only inside `main`.
"""

import argparse
import os
from pathlib import Path

from _npukit import runtime


class CommandError(Exception):
    """Ends the command with one line, and no traceback."""


def positive(text: str) -> int:
    """An argparse type: a whole number above 0."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f'"{text}" is not a whole number above 0')
    return int(text)


def check_writable(file: Path | None) -> None:
    """Before the slow work whose results go there."""
    if file and (file.is_dir() or not os.access(file.parent, os.W_OK)):
        raise CommandError(f"Cannot write {file}.")


def open_driver() -> int:
    """Checks the variables before any slow work, and counts the devices."""
    try:
        return runtime.device_count()
    except ValueError as error:
        raise CommandError(str(error)) from error


def require_device() -> None:
    """Raises CommandError unless the driver opens and has a visible device."""
    if open_driver() == 0:
        raise CommandError("There is no npu device: the driver has none, or NPUKIT_VISIBLE_DEVICES hides them all.")


def first_line(error: BaseException) -> str:
    """The first line of an error's message, or its type's name if it has none."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
