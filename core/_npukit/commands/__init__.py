"""The subcommands. Each module's docstring is its help, `configure` adds its flags and `main` runs it."""

import argparse

from _npukit import runtime


class CommandError(Exception):
    """Ends the command with one line, and no traceback."""


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f'"{text}" is not a whole number above 0')
    return int(text)


def open_driver() -> int:
    """Checks the variables before any slow work, and counts the devices."""
    try:
        return runtime.device_count()
    except ValueError as error:
        raise CommandError(str(error)) from error


def require_device() -> None:
    if open_driver() == 0:
        raise CommandError("There is no npu device: the driver has none, or NPUKIT_VISIBLE_DEVICES hides them all.")


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
