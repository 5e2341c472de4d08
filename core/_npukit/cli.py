"""The `npukit` command. A subcommand imports torch only when it runs, and only if it needs it."""

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from _npukit import affinity, working_directory
from _npukit.commands import CommandError, catalog
from _npukit.runtime import DriverError
from _npukit.text import printable
from _npukit.version import VERSION

# A shell reports a process that a signal ended with this status plus the signal's number.
SIGNAL_STATUS_BASE = 128


def _load_or_explain(name: str) -> catalog.Command:
    """The command, or a stand-in whose help says why it cannot run."""
    try:
        return catalog.load(name)
    except CommandError as error:
        problem = str(error)

    def refuse(options: argparse.Namespace) -> NoReturn:
        raise CommandError(problem)

    return catalog.Command(problem, configure=lambda parser: None, main=refuse)


def _commands_for(arguments: Sequence[str]) -> dict[str, catalog.Command]:
    """Only the command that is named, so that no other package's imports can slow it. All of them for the help."""
    names = catalog.names()
    if arguments and arguments[0] in names:
        return {arguments[0]: catalog.load(arguments[0])}
    return {name: _load_or_explain(name) for name in names}


def _make_parser(commands: dict[str, catalog.Command]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="npukit", description='A PyTorch backend, device="npu", over a C driver.')
    parser.add_argument("--version", action="version", version=f"npukit {VERSION}")
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, command in commands.items():
        summary = command.description.partition("\n")[0]
        summary = summary.replace("%", "%%")  # To argparse, a help text is a format string.
        subparser = subparsers.add_parser(name, help=summary, description=command.description)
        command.configure(subparser)
        subparser.set_defaults(main=command.main)
    return parser


def _flush_output() -> None:
    """Here a failure can be handled. At exit, Python would print it."""
    try:
        print(end="", flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise


def _execute(arguments: Sequence[str]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A path or a name may not fit the terminal's encoding.
    try:
        parser = _make_parser(_commands_for(arguments))
        options = parser.parse_args(arguments)
        if not working_directory.exists():
            raise CommandError(working_directory.DELETED)
        affinity.unbind()  # `python -m npukit` has imported torch.
        options.main(options)
    finally:
        _flush_output()


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs `npukit` with these arguments, or else with those of the process, and returns its exit status."""
    if arguments is None:
        arguments = sys.argv[1:]
    try:
        _execute(arguments)
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        return SIGNAL_STATUS_BASE + signal.SIGPIPE
    except (CommandError, DriverError, OSError) as error:
        print(f"npukit: {printable(str(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return SIGNAL_STATUS_BASE + signal.SIGINT
    return 0
