"""The `npukit` command. A subcommand imports torch only when it runs, and only if it needs it."""

import argparse
import sys
from collections.abc import Sequence

from _npukit.commands import CommandError, bench, conform, demo, info, new_driver, ops, run
from _npukit.runtime import DriverError
from _npukit.version import VERSION


def main(arguments: Sequence[str] | None = None) -> int:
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
    options = parser.parse_args(arguments)
    try:
        options.main(options)
    except (CommandError, DriverError) as error:
        print(f"npukit: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
