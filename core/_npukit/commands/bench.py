"""Measure npu against PyTorch's CPU backend, each in a process of its own, in turns, on the same cores."""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from _npukit import runtime
from _npukit.bench.cases import CASES
from _npukit.commands import CommandError, positive, require_device
from _npukit.commands.demo import DEFAULT_MODEL


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)} (default: all)")
    parser.add_argument("--model", default=DEFAULT_MODEL, metavar="NAME_OR_FOLDER", help="default: %(default)s")
    parser.add_argument("--rounds", type=positive, default=9, help="turns for each device (default: %(default)s)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results there")


class Contender:
    """A process that runs one case on one device, each time that it is asked."""

    def __init__(self, stack: ExitStack, case: str, device: str, model: str) -> None:
        self.label = f"{case} on {device}"
        threads = str(runtime.describe_driver()["threads"])
        # Without NPUKIT_DRIVER, the CPU's process knows nothing of npukit.
        environment = {key: value for key, value in os.environ.items() if device == "npu" or key != "NPUKIT_DRIVER"}
        self.process = stack.enter_context(
            subprocess.Popen(
                [sys.executable, "-m", "_npukit.bench.worker", case, device, model],
                env=environment | {"OMP_NUM_THREADS": threads},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
        )
        stack.callback(self.process.kill)
        self.output: list[float] = self.receive()["output"]

    def receive(self) -> dict[str, Any]:
        assert self.process.stdout
        reply: dict[str, Any] = json.loads(self.process.stdout.readline() or '{"error": "its process ended"}')
        if "error" in reply:
            raise CommandError(f"Cannot run {self.label}: {reply['error']}")
        return reply

    def time(self) -> float:
        print(file=self.process.stdin, flush=True)
        return float(self.receive()["seconds"])


def measure(case: str, options: argparse.Namespace) -> dict[str, Any]:
    with ExitStack() as stack:
        print(f"{case}: warming up", end="", file=sys.stderr, flush=True)
        stack.callback(print, file=sys.stderr)  # Ends the line of progress, before an error too.
        contenders = {device: Contender(stack, case, device, options.model) for device in ("cpu", "npu")}
        pairs = zip(contenders["npu"].output, contenders["cpu"].output, strict=True)
        if not all(math.isclose(ours, theirs, rel_tol=1e-3, abs_tol=1e-3) for ours, theirs in pairs):
            raise CommandError(f"{case} gives other results on npu than on the CPU.")
        seconds: dict[str, list[float]] = {device: [] for device in contenders}
        for _ in range(options.rounds):
            for device, contender in contenders.items():
                seconds[device].append(contender.time())
            print(".", end="", file=sys.stderr, flush=True)
    # Neighbouring turns meet the same noise, so each round gives a ratio of its own.
    ratios = [cpu / npu for cpu, npu in zip(seconds["cpu"], seconds["npu"], strict=True)]
    return {"seconds": seconds, "speedups": ratios, "speedup": statistics.median(ratios), "goal": CASES[case].goal}


def duration(seconds: list[float]) -> str:
    median = statistics.median(seconds)
    return f"{median * 1e3:.1f} ms" if median >= 1e-3 else f"{median * 1e6:.2f} us"


def main(options: argparse.Namespace) -> None:
    if unknown := [case for case in options.cases if case not in CASES]:
        raise CommandError(f'There is no case "{unknown[0]}". Choose among {", ".join(CASES)}.')
    if options.json and (options.json.is_dir() or not os.access(options.json.parent, os.W_OK)):
        raise CommandError(f"Cannot write {options.json}.")
    require_device()
    results = {case: measure(case, options) for case in options.cases or CASES}
    device, threads = runtime.describe_device(0)["name"], runtime.describe_driver()["threads"]
    print(f"\n{device}, {threads} threads, medians of {options.rounds} rounds\n")
    print(f"{'case':<32}{'cpu':>10}{'npu':>10}{'speed-up':>10}  {'range':<12}goal")
    for case, result in results.items():
        spread = f"{min(result['speedups']):.2f}-{max(result['speedups']):.2f}"
        print(
            f"{CASES[case].title:<32}{duration(result['seconds']['cpu']):>10}{duration(result['seconds']['npu']):>10}"
            f"{result['speedup']:>9.2f}x  {spread:<12}{result['goal']:.2f}x,",
            "met" if result["speedup"] >= result["goal"] else "MISSED",
        )
    if options.json:
        report = {"device": device, "threads": threads, "model": options.model, "cases": results}
        options.json.write_text(json.dumps(report, indent=2) + "\n")
