"""The `npukit` command. A subcommand imports torch only when it runs, and only if it needs it."""

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence

from _npukit import affinity, working_directory
from _npukit.commands import CommandError, bench, conform, demo, info, new_driver, ops, run
from _npukit.runtime import DriverError
from _npukit.text import printable
from _npukit.version import VERSION


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="npukit", description='A PyTorch backend, device="npu", over a C driver.')
    parser.add_argument("--version", action="version", version=f"npukit {VERSION}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for module in (info, demo, run, bench, ops, conform, new_driver):
        summary = module.__doc__
        command = commands.add_parser(
            module.__name__.rpartition(".")[2].replace("_", "-"), help=summary, description=summary
        )
        module.configure(command)
        command.set_defaults(main=module.main)
    return parser


def flush_output() -> None:
    """Here a failure can be handled. At exit, Python would print it."""
    try:
        print(end="", flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise


def execute(arguments: Sequence[str] | None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A path or a name may not fit the terminal's encoding.
    try:
        options = make_parser().parse_args(arguments)
        if not working_directory.exists():
            raise CommandError(working_directory.DELETED)
        affinity.unbind()  # `python -m npukit` has imported torch.
        options.main(options)
    finally:
        flush_output()


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        execute(arguments)
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        return 128 + signal.SIGPIPE
    except (CommandError, DriverError, OSError) as error:
        print(f"npukit: {printable(str(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0
