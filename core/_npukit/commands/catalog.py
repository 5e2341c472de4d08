"""Finds the subcommands: those of this package, and those in the entry-point group `npukit.commands`."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from types import ModuleType

from _npukit.commands import CommandError, conform, first_line, info, new_driver, run

GROUP = "npukit.commands"
BUILT_IN = {"info": info, "run": run, "conform": conform, "new-driver": new_driver}
# What to install, for a command that the manual describes and no installed package has.
WHEEL_TO_SUGGEST = {"bench": "npukit-bench"}


@dataclass(frozen=True)
class Command:
    """A subcommand: its help, the function that adds its flags, and the function that runs it."""

    description: str
    configure: Callable[[argparse.ArgumentParser], None]
    main: Callable[[argparse.Namespace], None]


def _command_in(module: ModuleType) -> Command:
    return Command(module.__doc__ or "", module.configure, module.main)


def names() -> list[str]:
    """Every command that `npukit --help` shows, the built-in ones first."""
    others = metadata.entry_points(group=GROUP).names | WHEEL_TO_SUGGEST.keys()
    return [*BUILT_IN, *sorted(others - BUILT_IN.keys())]


def load(name: str) -> Command:
    """Imports one of `names()`. Raises CommandError if its package is missing or broken."""
    if name in BUILT_IN:
        return _command_in(BUILT_IN[name])
    entries = metadata.entry_points(group=GROUP)
    if name not in entries.names:
        wheel = WHEEL_TO_SUGGEST[name]
        raise CommandError(f'The command "{name}" needs the wheel {wheel}, which is not installed.')
    entry = entries[name]
    try:
        return _command_in(entry.load())
    except Exception as error:  # Another package's fault must not take `npukit --help` with it.
        raise CommandError(f'The command "{name}" ({entry.value}) did not load: {first_line(error)}') from error
