"""Runs the contenders of a case in turns, each in a process of its own."""

import importlib.util
import math
import statistics
import sys
from contextlib import ExitStack
from typing import Any

from _npukit.commands import CommandError
from _npukit_bench.case import Case, Contender
from _npukit_bench.cases import CASES
from _npukit_bench.worker_process import WorkerProcess, start_python

MOST_COLD_ROUNDS = 3  # Each compiles from nothing.
# A program that keeps a core busy. It ends by itself if the benchmark is killed.
NEIGHBOUR = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: sum(range(10**6))"

Turns = dict[str, list[dict[str, Any]]]  # What each turn measured, by the contender's name.


def progress(text: str) -> None:
    """Shows the text at once, apart from the results."""
    print(text, end="", file=sys.stderr, flush=True)


def _installed_contenders(case: Case) -> list[Contender]:
    """It tells the user what the others lack."""
    installed = []
    for contender in case.contenders.values():
        missing = [module for module in contender.modules if not importlib.util.find_spec(module)]
        if missing:
            progress(f"(no {contender.name}: pip install {' '.join(missing)}) ")
        else:
            installed.append(contender)
    return installed


def _relative_difference(theirs: list[float], ours: list[float]) -> float:
    return math.dist(theirs, ours) / max(math.hypot(*theirs), sys.float_info.min)


def check_outputs(name: str, outputs: dict[str, list[float]]) -> None:
    """Raises CommandError if a peer's output differs from ours by more than the case's tolerance."""
    case = CASES[name]
    for peer in case.peers:
        if not peer.comparable or peer.name not in outputs:
            continue
        problem = f"{name} gives other results on {case.ours.name} than on {peer.name}"
        if case.on_gpu:
            difference = _relative_difference(outputs[peer.name], outputs[case.ours.name])
            if math.isnan(difference) or difference > case.tolerance:
                raise CommandError(f"{problem}: they differ by {difference:.2%}, and may by {case.tolerance:.2%}.")
            continue
        for theirs, ours in zip(outputs[peer.name], outputs[case.ours.name], strict=True):
            if not math.isclose(theirs, ours, rel_tol=case.tolerance, abs_tol=case.tolerance):
                raise CommandError(f"{problem}.")


def compare(case: Case, turns: Turns) -> dict[str, Any]:
    """The result of a case, from what its contenders measured."""
    seconds = {name: [turn["seconds"] for turn in own] for name, own in turns.items()}
    result: dict[str, Any] = {"title": case.title, "seconds": seconds, "peers": {}}
    if not (case.cold or case.light):
        result["memory"] = {name: own[-1]["memory"] for name, own in turns.items()}
        result["memory_goal"] = case.memory_goal
    if case.on_gpu:
        result["fallbacks"] = turns[case.ours.name][-1]["fallbacks"]
    if case.on_gpu and not case.light:
        result["first_seconds"] = {name: own[-1]["first"] for name, own in turns.items()}
        result["first_goal"] = case.first_goal
    for peer in case.peers:
        if peer.name not in turns:
            continue
        # Neighbouring turns meet the same noise, so each round gives a ratio of its own.
        ratios = [theirs / ours for theirs, ours in zip(seconds[peer.name], seconds[case.ours.name], strict=True)]
        result["peers"][peer.name] = {"speedups": ratios, "speedup": statistics.median(ratios), "goal": peer.goal}
    return result


class Bench(ExitStack):
    """Measures cases. Closing it ends the processes that light cases share."""

    def __init__(self, model: str, threads: int, rounds: int) -> None:
        super().__init__()
        self._model = model
        self._threads = threads
        self._rounds = rounds
        self._shared_workers: dict[str, WorkerProcess] = {}

    def measure(self, name: str) -> dict[str, Any]:
        """The result of one case, as `--json` writes it."""
        case = CASES[name]
        contenders = _installed_contenders(case)
        measure_turns = self._cold_turns if case.cold else self._warm_turns
        try:
            return compare(case, measure_turns(name, contenders))
        except CommandError:  # A worker that has failed serves no other case.
            self.close()
            self._shared_workers.clear()
            raise

    def _warm_turns(self, name: str, contenders: list[Contender]) -> Turns:
        turns: Turns = {contender.name: [] for contender in contenders}
        with ExitStack() as stack:
            workers, _ = self._start(stack, name, contenders)
            for _round in range(self._rounds):
                for contender_name, worker in workers.items():
                    turns[contender_name].append(worker.take_turn())
                progress(".")
        return turns

    def _cold_turns(self, name: str, contenders: list[Contender]) -> Turns:
        turns: Turns = {contender.name: [] for contender in contenders}
        for _round in range(min(self._rounds, MOST_COLD_ROUNDS)):
            with ExitStack() as stack:
                _, first_seconds = self._start(stack, name, contenders)
                for contender_name, seconds in first_seconds.items():
                    turns[contender_name].append({"seconds": seconds})
                progress(".")
        return turns

    def _start(
        self, stack: ExitStack, name: str, contenders: list[Contender]
    ) -> tuple[dict[str, WorkerProcess], dict[str, float]]:
        """Loads the case and checks the outputs. Gives each contender's worker, and the seconds of its first turn."""
        case = CASES[name]
        workers = {}
        first_seconds = {}
        outputs = {}
        for contender in contenders:
            worker = self._worker(stack, case, contender)
            reply = worker.load(name)
            workers[contender.name] = worker
            first_seconds[contender.name] = reply["first"]
            outputs[contender.name] = reply["output"]
            progress("+")
        check_outputs(name, outputs)
        if case.neighbour:
            start_python(stack, ["-c", NEIGHBOUR])
        return workers, first_seconds

    def _worker(self, stack: ExitStack, case: Case, contender: Contender) -> WorkerProcess:
        if not case.light:
            return WorkerProcess(stack, case, contender, self._model, self._threads)
        if contender.name not in self._shared_workers:
            self._shared_workers[contender.name] = WorkerProcess(self, case, contender, self._model, self._threads)
        return self._shared_workers[contender.name]
