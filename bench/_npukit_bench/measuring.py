"""Runs the contenders of a case in turns, each in a process of its own."""

import importlib.util
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from typing import Any

from _npukit.commands import CommandError
from _npukit_bench.case import Case, Contender
from _npukit_bench.cases import CASES

MOST_COLD_ROUNDS = 3  # Each compiles from nothing.
# It ends by itself if the benchmark is killed.
NEIGHBOUR = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: sum(range(10**6))"


def start(stack: ExitStack, arguments: list[str], **options: Any) -> "subprocess.Popen[str]":
    process = stack.enter_context(subprocess.Popen([sys.executable, *arguments], text=True, **options))
    stack.callback(process.kill)
    return process


class Worker:
    def __init__(self, stack: ExitStack, case: Case, contender: Contender, model: str, threads: int) -> None:
        # Without NPUKIT_DRIVER, the CPU's process knows nothing of npukit.
        environment = {k: v for k, v in os.environ.items() if contender.device == "npu" or k != "NPUKIT_DRIVER"}
        environment |= {"OMP_NUM_THREADS": str(threads), **case.environment, **contender.environment}
        if case.cold:  # Inductor keeps its precompiled headers apart from its cache, in the temporary folder.
            folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
            environment |= {"TORCHINDUCTOR_CACHE_DIR": folder, "TMPDIR": folder}
        # The ranks of a collective meet there.
        environment["NPUKIT_BENCH_FOLDER"] = stack.enter_context(tempfile.TemporaryDirectory())
        arguments = ["-m", "_npukit_bench.worker", model]
        self.process = start(stack, arguments, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.name, self.label = contender.name, ""

    def load(self, case: str) -> dict[str, Any]:
        self.label = f"{case} on {self.name}"
        return self.ask({"case": case, "contender": self.name})

    def ask(self, request: dict[str, str] | None = None) -> dict[str, Any]:
        assert self.process.stdin and self.process.stdout
        with suppress(BrokenPipeError):  # The reply tells why.
            os.write(self.process.stdin.fileno(), f"{json.dumps(request)}\n".encode())
        reply: dict[str, Any] = json.loads(self.process.stdout.readline() or '{"error": "its process ended"}')
        if "error" in reply:
            raise CommandError(f"Cannot run {self.label}: {reply['error']}")
        return reply


def progress(text: str) -> None:
    print(text, end="", file=sys.stderr, flush=True)


def is_installed(peer: Contender) -> bool:
    if missing := [module for module in peer.modules if not importlib.util.find_spec(module)]:
        progress(f"(no {peer.name}: pip install {' '.join(missing)}) ")
    return not missing


def check_outputs(name: str, outputs: dict[str, list[float]]) -> None:
    case = CASES[name]
    for peer in case.peers:
        if peer.comparable and peer.name in outputs:
            pairs = zip(outputs[peer.name], outputs[case.ours.name], strict=True)
            if not all(math.isclose(*pair, rel_tol=case.tolerance, abs_tol=case.tolerance) for pair in pairs):
                raise CommandError(f"{name} gives other results on {case.ours.name} than on {peer.name}.")


def compare(case: Case, turns: dict[str, list[dict[str, Any]]]) -> dict[str, Any]:
    seconds = {name: [turn["seconds"] for turn in own] for name, own in turns.items()}
    result: dict[str, Any] = {"title": case.title, "seconds": seconds, "peers": {}}
    if not (case.cold or case.light):
        result |= {"memory": {name: own[-1]["memory"] for name, own in turns.items()}, "memory_goal": case.memory_goal}
    for peer in case.peers:
        if peer.name in turns:  # Neighbouring turns meet the same noise, so each round gives a ratio of its own.
            ratios = [theirs / ours for theirs, ours in zip(seconds[peer.name], seconds[case.ours.name], strict=True)]
            result["peers"][peer.name] = {"speedups": ratios, "speedup": statistics.median(ratios), "goal": peer.goal}
    return result


class Bench(ExitStack):
    def __init__(self, model: str, threads: int, rounds: int) -> None:
        super().__init__()
        self.model, self.threads, self.rounds = model, threads, rounds
        self.shared: dict[str, Worker] = {}  # By light cases.

    def worker(self, stack: ExitStack, case: Case, contender: Contender) -> Worker:
        if not case.light:
            return Worker(stack, case, contender, self.model, self.threads)
        if contender.name not in self.shared:
            self.shared[contender.name] = Worker(self, case, contender, self.model, self.threads)
        return self.shared[contender.name]

    def measure(self, name: str) -> dict[str, Any]:
        case = CASES[name]
        contenders = list(filter(is_installed, case.contenders.values()))
        turns: dict[str, list[dict[str, Any]]] = {contender.name: [] for contender in contenders}
        for _ in range(min(self.rounds, MOST_COLD_ROUNDS) if case.cold else 1):
            with ExitStack() as stack:
                workers, replies = [], {}
                for contender in contenders:
                    workers.append(self.worker(stack, case, contender))
                    replies[contender.name] = workers[-1].load(name)
                    progress("+")
                check_outputs(name, {contender: reply["output"] for contender, reply in replies.items()})
                if case.neighbour:
                    start(stack, ["-c", NEIGHBOUR])
                for _round in range(1 if case.cold else self.rounds):
                    for worker in workers:
                        turns[worker.name].append(
                            {"seconds": replies[worker.name]["first"]} if case.cold else worker.ask()
                        )
                    progress(".")
        return compare(case, turns)
