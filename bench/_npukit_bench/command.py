"""Measure npu against peers such as the CPU backend, each in a process of its own, in turns, on the same cores."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

from _npukit import runtime
from _npukit.commands import CommandError, check_writable, positive, require_device
from _npukit_bench import chart, report
from _npukit_bench.cases import CASES, CPU_GROUPS, GROUPS
from _npukit_bench.gpu.cases import GPU, REHEARSAL
from _npukit_bench.measuring import Bench, progress
from _npukit_torch.demo import DEFAULT_MODEL

SUITES = {"all": CPU_GROUPS, GPU.name: GPU.groups(), REHEARSAL.name: REHEARSAL.groups()}
SUITE_CASES = {suite: [name for cases in groups.values() for name in cases] for suite, groups in SUITES.items()}
CHOICES = {"all": SUITE_CASES["all"]} | {group: list(cases) for group, cases in GROUPS.items()} | SUITE_CASES
DEFAULT_CASES = ["models", "add"]
DEFAULT_ROUNDS = 9
# It is a process of its own, so that this one holds neither torch nor any of the GPU's memory.
FIND_GPU = "import torch; print(torch.cuda.get_device_name() if torch.cuda.is_available() else '', end='')"


def configure(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments."""
    choices = f"one of --list, or a group: {', '.join(CHOICES)} (default: {' '.join(DEFAULT_CASES)})"
    parser.add_argument("cases", nargs="*", metavar="CASE", help=choices)
    parser.add_argument("--list", action="store_true", help="show the groups and their cases")
    parser.add_argument(
        "--model", default=DEFAULT_MODEL, metavar="NAME_OR_FOLDER", help="for prefill and decode (default: %(default)s)"
    )
    parser.add_argument(
        "--rounds", type=positive, default=DEFAULT_ROUNDS, help="turns for each contender (default: %(default)s)"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results there")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw them there, as SVG")


def _expand_groups(words: list[str]) -> list[str]:
    names = []
    for word in words:
        if word in CHOICES:
            names += CHOICES[word]
        elif word in CASES:
            names.append(word)
        else:
            groups = ", ".join(CHOICES)
            raise CommandError(f'There is no case "{word}". Choose among {groups}, or see: npukit bench --list')
    return names


def _choose(words: list[str]) -> list[str]:
    """The cases to run. One that cannot is left out, unless the user named it or no other can run."""
    obstacles = {name: CASES[name].obstacle() for name in _expand_groups(words or DEFAULT_CASES)}
    runnable = [name for name, reason in obstacles.items() if not reason]
    blocked = [name for name in obstacles if name not in runnable]
    for name in blocked:
        if name in words or not runnable:
            raise CommandError(f"Cannot run {name}: {obstacles[name]}.")
    for name in blocked:
        progress(f"{name}: left out, as {obstacles[name]}\n")
    return runnable


def _find_gpu() -> str:
    """The name of torch.cuda's device. Raises CommandError unless it has one, and npu has a driver for it."""
    environment = {name: value for name, value in os.environ.items() if name != "NPUKIT_DRIVER"}
    found = subprocess.run([sys.executable, "-c", FIND_GPU], env=environment, stdout=subprocess.PIPE, text=True)
    if found.returncode != 0 or not found.stdout:
        raise CommandError(
            "The gpu cases need an NVIDIA GPU and a CUDA build of torch, and torch.cuda finds no device here. "
            f"To run their code at tiny sizes against the CPU: npukit bench {REHEARSAL.name}"
        )
    if not os.environ.get("NPUKIT_DRIVER"):
        raise CommandError(f"The gpu cases need a driver for the {found.stdout}. Choose one, as in NPUKIT_DRIVER=cuda.")
    return found.stdout


def _print_cases() -> None:
    for group, cases in GROUPS.items():
        print(group)
        for name, case in cases.items():
            print(f"  {name:<34}{case.title}")


def _publish(options: argparse.Namespace, device: str, gpu: str | None, threads: int, results: report.Results) -> None:
    heading = f"{device}, {threads} threads, medians of {options.rounds} rounds"
    if gpu:
        heading += f", against torch.cuda on {gpu}"
    if results.keys() & CHOICES[REHEARSAL.name]:
        heading += ". A REHEARSAL against the CPU at tiny sizes: it judges no goal"
    try:
        print(f"\n{heading}\n", *report.table(results), sep="\n")
    finally:  # The output may be a closed pipe.
        if options.json:
            document = {
                "device": device,
                "gpu": gpu,
                "threads": threads,
                "model": options.model,
                "cases": results,
                "means": report.means(results),
            }
            options.json.write_text(json.dumps(document, indent=2) + "\n")
        if options.chart:
            options.chart.write_text(chart.draw(heading, results))


def main(options: argparse.Namespace) -> None:
    """Measures the chosen cases, prints the table, and writes the files that were asked for."""
    if options.list:
        _print_cases()
        return
    check_writable(options.json)
    check_writable(options.chart)
    names = _choose(options.cases)
    gpu = _find_gpu() if set(names) & set(CHOICES[GPU.name]) else None
    require_device()
    device = runtime.describe_device(0)["name"]
    threads = runtime.describe_driver()["threads"]
    results: report.Results = {}
    failed = []
    try:
        with Bench(options.model, threads, options.rounds) as bench:
            for number, name in enumerate(names, 1):
                progress(f"[{number}/{len(names)}] {name} ")
                try:
                    results[name] = bench.measure(name)
                except CommandError as error:
                    if not CASES[name].on_gpu:
                        raise
                    progress(f" {error}")  # A GPU's time is scarce, so the other cases go on.
                    failed.append(name)
                finally:
                    progress("\n")
    finally:  # A failure or an interrupt loses none of the cases before it.
        if results:
            _publish(options, device, gpu, threads, results)
    if failed:
        raise CommandError(f"These cases failed, for the reasons above: {', '.join(failed)}")
