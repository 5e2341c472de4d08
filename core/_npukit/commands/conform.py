"""Check a driver against driver.h. This needs no torch."""

import argparse
import fnmatch
import itertools
import os
import shlex
import textwrap
from pathlib import Path

from _npukit import drivers
from _npukit.commands import CommandError, check_writable, positive
from _npukit.conformance import checks, runner, summary

MARKS = {"passed": ".", "declined": "-", "failed": "F"}


def configure(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments."""
    parser.add_argument(
        "driver", nargs="?", metavar="DRIVER", help="a name or a path (default: NPUKIT_DRIVER, or host)"
    )
    parser.add_argument("--only", action="append", metavar="PATTERN", help="checks to run, such as 'instructions.*'")
    parser.add_argument(
        "--timeout",
        type=positive,
        default=120,
        metavar="SECONDS",
        help="after which a silent driver has hung (default: %(default)s)",
    )
    parser.add_argument("--junit", type=Path, metavar="FILE", help="also write the results there, as JUnit XML")


def chosen(patterns: list[str] | None) -> dict[str, int]:
    """The checks that match the patterns of `--only`, or all of them, each with its tier."""
    tiers = dict(checks.tiers())
    for pattern in patterns or []:
        if not fnmatch.filter(tiers, pattern):
            groups = ", ".join(dict.fromkeys(name.partition(".")[0] + ".*" for name in tiers))
            raise CommandError(f'No check matches "{pattern}". The groups are {groups}')
    return {name: tier for name, tier in tiers.items() if any(fnmatch.fnmatch(name, p) for p in patterns or "*")}


def main(options: argparse.Namespace) -> None:
    """Runs the checks and prints the results. Exits with status 1 if any failed."""
    choice = options.driver or os.environ.get("NPUKIT_DRIVER") or "host"
    library, tiers = drivers.find(choice, "The driver" if options.driver else "NPUKIT_DRIVER"), chosen(options.only)
    check_writable(options.junit)
    print(f"Checking {library}\n({', '.join(f'{mark} {outcome}' for outcome, mark in MARKS.items())})", flush=True)
    results = []
    try:
        running = runner.run(library, tiers, options.timeout)
        for group, members in itertools.groupby(running, lambda result: result.name.partition(".")[0]):
            print(f"{group:<14}", end="")
            for result in members:
                results.append(result)
                print(MARKS[result.outcome], end="", flush=True)
            print()
    except runner.OpenError as error:
        raise CommandError(f"The driver does not open. {error}") from error
    failures = [result for result in results if result.outcome == "failed"]
    for result in failures:
        again = f"Run it again: npukit conform {shlex.quote(choice)} --only {result.name}"
        print(f"\nFAILED {result.name}\n" + textwrap.indent(f"{result.text}\n{again}", "  "))
    print("\n" + summary.conclusion(results, is_whole=not options.only), flush=True)
    if options.junit:
        options.junit.write_bytes(summary.junit(results))
    if failures:
        raise SystemExit(1)
