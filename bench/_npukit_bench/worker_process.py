"""Starts a worker, and talks to it. worker.py is the other end."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from typing import Any

from _npukit.commands import CommandError
from _npukit_bench.case import Case, Contender

# Where compiled code is kept. Inductor keeps its precompiled headers apart from its cache, in the temporary folder.
CACHE_VARIABLES = ("TORCHINDUCTOR_CACHE_DIR", "TMPDIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH", "NPUKIT_CACHE")


def start_python(stack: ExitStack, arguments: list[str], **options: Any) -> "subprocess.Popen[str]":
    """Starts a Python process, which is killed when `stack` closes."""
    process = subprocess.Popen([sys.executable, *arguments], text=True, **options)
    stack.enter_context(process)
    stack.callback(process.kill)
    return process


def _environment(stack: ExitStack, case: Case, contender: Contender, threads: int) -> dict[str, str]:
    environment = dict(os.environ)
    if contender.device != "npu":  # The CPU's process then knows nothing of npukit.
        environment.pop("NPUKIT_DRIVER", None)
    environment["OMP_NUM_THREADS"] = str(threads)
    environment.update(case.environment)
    environment.update(contender.environment)
    if case.cold or case.on_gpu:
        folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        environment.update(dict.fromkeys(CACHE_VARIABLES, folder))
    # The ranks of a collective meet there.
    environment["NPUKIT_BENCH_FOLDER"] = stack.enter_context(tempfile.TemporaryDirectory())
    return environment


class WorkerProcess:
    """The process of one contender, which lives until `stack` closes. Its failures raise CommandError."""

    def __init__(self, stack: ExitStack, case: Case, contender: Contender, model: str, threads: int) -> None:
        self._process = start_python(
            stack,
            ["-m", "_npukit_bench.worker", model],
            env=_environment(stack, case, contender, threads),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._contender_name = contender.name
        self._case_name = ""

    def load(self, case_name: str) -> dict[str, Any]:
        """Builds the case's workload and warms it up. Gives its `output`, and the seconds of its `first` turn."""
        self._case_name = case_name
        return self._ask({"case": case_name, "contender": self._contender_name})

    def take_turn(self) -> dict[str, Any]:
        """Runs the workload once. Gives its `seconds`, the peak `memory`, the `fallbacks`, and `first` again."""
        return self._ask(None)

    def _ask(self, request: dict[str, str] | None) -> dict[str, Any]:
        assert self._process.stdin and self._process.stdout
        with suppress(BrokenPipeError):  # The reply tells why.
            os.write(self._process.stdin.fileno(), f"{json.dumps(request)}\n".encode())
        line = self._process.stdout.readline()
        reply: dict[str, Any] = json.loads(line) if line else {"error": "its process ended"}
        if "error" in reply:
            raise CommandError(f"Cannot run {self._case_name} on {self._contender_name}: {reply['error']}")
        return reply
