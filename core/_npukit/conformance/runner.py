"""Gives checks to a worker, and starts another after each failure, since the driver may be in any state."""

import json
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple


class OpenError(Exception):
    """The driver did not get as far as a check."""


@dataclass(frozen=True)
class Result:
    name: str
    tier: int
    outcome: str  # "passed", "declined" or "failed".
    text: str  # Why it failed, or why some of it was declined.
    seconds: float
    taken: int = 0  # Cases: launches of programs or of named kernels.
    declined: int = 0


class Verdict(NamedTuple):
    outcome: str
    text: str
    taken: int = 0
    declined: int = 0


class Worker:
    def __init__(self, library: str, timeout: float) -> None:
        self.timeout, self.unread = timeout, b""
        self.replies, theirs = os.pipe()
        command = [sys.executable, "-m", "_npukit.conformance.worker", library, str(theirs)]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, pass_fds=[theirs], env=environment)
        os.close(theirs)

    def stop(self) -> None:
        with self.process:
            self.process.kill()
        os.close(self.replies)

    def run(self, name: str) -> Verdict:
        assert self.process.stdin
        with suppress(BrokenPipeError):  # The verdict tells why.
            self.process.stdin.write(f"{name}\n".encode())
        return self.verdict(self.timeout)

    def verdict(self, timeout: float) -> Verdict:
        doing = ""
        while True:
            while b"\n" not in self.unread:
                if not select.select([self.replies], [], [], timeout)[0]:
                    return Verdict("failed", f"The driver hung: it did not answer for {timeout:g} s.{doing}")
                if not (more := os.read(self.replies, 1 << 16)):
                    status = self.process.wait()
                    how = signal.strsignal(-status) if status < 0 else f"it ended the process with status {status}"
                    return Verdict("failed", f"The driver crashed: {how}.{doing}")
                self.unread += more
            line, _, self.unread = self.unread.partition(b"\n")
            verdict = Verdict(*json.loads(line))
            if verdict.outcome != "running":
                return verdict
            doing = f" The last launch or call was:\n{verdict.text}"


LEAST_SECONDS_TO_OPEN = 20  # Python has to start too.


def run(library: str, tiers: Mapping[str, int], timeout: float) -> Iterator[Result]:
    waiting = list(tiers)
    while waiting:
        worker = Worker(library, timeout)
        try:
            outcome, text, _, _ = worker.verdict(max(timeout, LEAST_SECONDS_TO_OPEN))
            if outcome == "failed":
                raise OpenError(text)
            while waiting and outcome != "failed":
                start, name = time.monotonic(), waiting.pop(0)
                outcome, text, taken, declined = worker.run(name)
                yield Result(name, tiers[name], outcome, text, time.monotonic() - start, taken, declined)
        finally:
            worker.stop()
