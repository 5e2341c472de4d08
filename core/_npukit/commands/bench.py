"""Measure npu against a peer such as the CPU backend, each in a process of its own, in turns, on the same cores."""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from importlib import metadata
from pathlib import Path
from typing import Any

from _npukit import runtime
from _npukit.bench.cases import CASES, Case
from _npukit.commands import CommandError, check_writable, positive, require_device
from _npukit.commands.demo import DEFAULT_MODEL

SIDES = ("peer", "ours")
MOST_COLD_ROUNDS = 3  # Each compiles from nothing.


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)} (default: all)")
    parser.add_argument("--model", default=DEFAULT_MODEL, metavar="NAME_OR_FOLDER", help="default: %(default)s")
    parser.add_argument("--rounds", type=positive, default=9, help="turns for each contender (default: %(default)s)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results there")


class Worker:
    """A process that runs one side of a case, each time that it is asked."""

    def __init__(self, stack: ExitStack, case: str, side: str, model: str) -> None:
        contender = getattr(CASES[case], side)
        self.label, device = f"{case} on {contender.name}", contender.device
        threads = str(runtime.describe_driver()["threads"])
        # Without NPUKIT_DRIVER, the CPU's process knows nothing of npukit.
        environment = {key: value for key, value in os.environ.items() if device == "npu" or key != "NPUKIT_DRIVER"}
        # Inductor keeps its precompiled headers apart from its cache, in the temporary folder.
        folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        environment |= {"TORCHINDUCTOR_CACHE_DIR": folder, "TMPDIR": folder}
        self.process = stack.enter_context(
            subprocess.Popen(
                [sys.executable, "-m", "_npukit.bench.worker", case, side, model],
                env=environment | {"OMP_NUM_THREADS": threads, **CASES[case].environment, **contender.environment},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
        )
        stack.callback(self.process.kill)
        reply = self.receive()
        self.output: list[float] = reply["output"]
        self.first_time: float = reply["first"]

    def receive(self) -> dict[str, Any]:
        assert self.process.stdout
        reply: dict[str, Any] = json.loads(self.process.stdout.readline() or '{"error": "its process ended"}')
        if "error" in reply:
            raise CommandError(f"Cannot run {self.label}: {reply['error']}")
        return reply

    def time(self) -> float:
        print(file=self.process.stdin, flush=True)
        return float(self.receive()["seconds"])


def measure(name: str, options: argparse.Namespace) -> dict[str, Any]:
    case = CASES[name]
    with ExitStack() as stack:
        print(f"{name}: warming up", end="", file=sys.stderr, flush=True)
        stack.callback(print, file=sys.stderr)  # Ends the line of progress, before an error too.
        workers = [Worker(stack, name, side, options.model) for side in SIDES]
        pairs = zip(*(worker.output for worker in workers), strict=True)
        if not all(math.isclose(*pair, rel_tol=case.tolerance, abs_tol=case.tolerance) for pair in pairs):
            raise CommandError(f"{name} gives other results on {case.ours.name} than on {case.peer.name}.")
        rounds = [[worker.first_time for worker in workers]] if case.cold else []
        while len(rounds) < (min(options.rounds, MOST_COLD_ROUNDS) if case.cold else options.rounds):
            with ExitStack() as turn:
                fresh = (Worker(turn, name, side, options.model).first_time for side in SIDES)
                rounds.append(list(fresh) if case.cold else [worker.time() for worker in workers])
            print(".", end="", file=sys.stderr, flush=True)
    seconds = dict(zip((case.peer.name, case.ours.name), map(list, zip(*rounds, strict=True)), strict=True))
    # Neighbouring turns meet the same noise, so each round gives a ratio of its own.
    ratios = [theirs / ours for theirs, ours in rounds]
    return {"seconds": seconds, "speedups": ratios, "speedup": statistics.median(ratios), "goal": case.goal}


def obstacle(case: Case) -> str | None:
    """Why a case cannot run here."""
    if case.component and case.component not in metadata.entry_points(group="npukit.components").names:
        return f"it needs the wheel npukit-{case.component}"
    if case.cpu_flag and case.cpu_flag not in Path("/proc/cpuinfo").read_text().split():
        return f"it needs a CPU with {case.cpu_flag}"
    return None


def duration(seconds: list[float]) -> str:
    median = statistics.median(seconds)
    if median >= 5:
        return f"{median:.1f} s"
    return f"{median * 1e3:.1f} ms" if median >= 1e-3 else f"{median * 1e6:.2f} us"


def main(options: argparse.Namespace) -> None:
    if unknown := [case for case in options.cases if case not in CASES]:
        raise CommandError(f'There is no case "{unknown[0]}". Choose among {", ".join(CASES)}.')
    check_writable(options.json)
    require_device()
    obstacles = {case: reason for case in options.cases or CASES if (reason := obstacle(CASES[case]))}
    for case, reason in obstacles.items():
        if options.cases:
            raise CommandError(f"Cannot run {case}: {reason}.")
        print(f"{case}: left out, as {reason}", file=sys.stderr)
    results = {case: measure(case, options) for case in options.cases or CASES if case not in obstacles}
    device, threads = runtime.describe_device(0)["name"], runtime.describe_driver()["threads"]
    print(f"\n{device}, {threads} threads, medians of {options.rounds} rounds\n")
    print(f"{'case':<36}{'peer':<14}{'theirs':>10}{'ours':>10}{'speed-up':>10}  {'range':<15}goal")
    for case, result in results.items():
        spread = f"{min(result['speedups']):.2f}-{max(result['speedups']):.2f}"
        theirs, ours = map(duration, result["seconds"].values())
        print(
            f"{CASES[case].title:<36}{CASES[case].peer.name:<14}{theirs:>10}{ours:>10}"
            f"{result['speedup']:>9.2f}x  {spread:<15}{result['goal']:.2f}x,",
            "met" if result["speedup"] >= result["goal"] else "MISSED",
        )
    if options.json:
        report = {"device": device, "threads": threads, "model": options.model, "cases": results}
        options.json.write_text(json.dumps(report, indent=2) + "\n")
