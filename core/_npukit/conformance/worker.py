"""worker.py LIBRARY DESCRIPTOR: runs each check whose name it reads, and writes JSON to the descriptor."""

import ctypes
import json
import os
import signal
import sys

from _npukit.conformance import checks
from _npukit.settings import usable_cores

PR_SET_PDEATHSIG = 1


def main(library: str, descriptor: str) -> None:
    # A driver that hangs must not outlive the command.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    with open(int(descriptor), "w") as replies:

        def reply(outcome: str, text: str, *counts: int) -> None:
            print(json.dumps([outcome, text, *counts]), file=replies, flush=True)

        problem = checks.open(library, usable_cores())
        reply("failed" if problem else "passed", problem)
        for line in [] if problem else sys.stdin:
            reply(*checks.run(line.strip(), lambda text: reply("running", text)))
    os._exit(0)  # The driver may still be open, with its threads.


if __name__ == "__main__":
    main(*sys.argv[1:])
