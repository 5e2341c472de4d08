"""Measure npu against peers such as the CPU backend, each in a process of its own, in turns, on the same cores."""

import argparse
import json
from pathlib import Path
from typing import Any

from _npukit import runtime
from _npukit.commands import CommandError, check_writable, positive, require_device
from _npukit_bench import chart, report
from _npukit_bench.cases import CASES, GROUPS
from _npukit_bench.measuring import Bench, progress
from _npukit_torch.demo import DEFAULT_MODEL

CHOICES = {"all": list(CASES)} | {group: list(cases) for group, cases in GROUPS.items()}
DEFAULT = ["models", "add"]


def configure(parser: argparse.ArgumentParser) -> None:
    choices = f"one of --list, or a group: {', '.join(CHOICES)} (default: {' '.join(DEFAULT)})"
    parser.add_argument("cases", nargs="*", metavar="CASE", help=choices)
    parser.add_argument("--list", action="store_true", help="show the groups and their cases")
    parser.add_argument(
        "--model", default=DEFAULT_MODEL, metavar="NAME_OR_FOLDER", help="for prefill and decode (default: %(default)s)"
    )
    parser.add_argument("--rounds", type=positive, default=9, help="turns for each contender (default: %(default)s)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results there")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw them there, as SVG")


def choose(given: list[str]) -> list[str]:
    if unknown := [name for name in given if name not in CASES | CHOICES]:
        raise CommandError(
            f'There is no case "{unknown[0]}". Choose among {", ".join(CHOICES)}, or see: npukit bench --list'
        )
    names = (case for word in given or DEFAULT for case in CHOICES.get(word, [word]))
    obstacles = {name: CASES[name].obstacle() for name in names}
    for name, reason in obstacles.items():
        if reason and (name in given or all(obstacles.values())):
            raise CommandError(f"Cannot run {name}: {reason}.")
    for name, reason in obstacles.items():
        if reason:
            progress(f"{name}: left out, as {reason}\n")
    return [name for name, reason in obstacles.items() if not reason]


def publish(options: argparse.Namespace, heading: str, whole: dict[str, Any]) -> None:
    results = whole["cases"]
    try:
        print(f"\n{heading}\n", *report.table(results), sep="\n")
    finally:  # The output may be a closed pipe.
        if options.json:
            options.json.write_text(json.dumps(whole | {"means": report.means(results)}, indent=2) + "\n")
        if options.chart:
            options.chart.write_text(chart.draw(heading, results))


def main(options: argparse.Namespace) -> None:
    if options.list:
        for group, cases in GROUPS.items():
            print(group, *(f"  {name:<30}{case.title}" for name, case in cases.items()), sep="\n")
        return
    check_writable(options.json)
    check_writable(options.chart)
    names = choose(options.cases)
    require_device()
    device, threads = runtime.describe_device(0)["name"], runtime.describe_driver()["threads"]
    heading, results = f"{device}, {threads} threads, medians of {options.rounds} rounds", {}
    try:
        with Bench(options.model, threads, options.rounds) as bench:
            for number, name in enumerate(names, 1):
                progress(f"[{number}/{len(names)}] {name} ")
                try:
                    results[name] = bench.measure(name)
                finally:
                    progress("\n")
    finally:  # A failure or an interrupt loses none of the cases before it.
        if results:
            publish(options, heading, {"device": device, "threads": threads, "model": options.model, "cases": results})
