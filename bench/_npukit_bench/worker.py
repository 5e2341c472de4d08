"""worker.py MODEL: answers each line of JSON with another.

A case and a contender make it build that workload, and give a warm output and the first run's time. Null makes it take
a turn, and give the time and the peak memory.
"""

import contextlib
import ctypes
import gc
import json
import re
import sys
import time
from pathlib import Path
from typing import Any, TextIO

import torch

from _npukit.commands import first_line
from _npukit_bench.case import Contender, Workload
from _npukit_bench.cases import CASES

# After this, the threads that a turn left spinning are asleep, and take no core from the next process.
SETTLING_SECONDS = 0.05
RESET_PEAK_RSS = "5"  # For /proc/self/clear_refs.


def forget_peak_memory() -> None:
    """Resets the peak, since loading a model needs memory that running it does not."""
    gc.collect()
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    if trim:
        trim(0)
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text(RESET_PEAK_RSS)


def peak_memory() -> int:
    """The peak resident size of this process, in bytes."""
    status = Path("/proc/self/status").read_text()
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+) kB", status)
    return int(kibibytes) * 1024


def take_turn(workload: Workload, device: str) -> tuple[float, Any]:
    """Runs the workload once. Gives the seconds for each step, and the output on the CPU."""
    with torch.inference_mode(not workload.trains):
        state = workload.prepare()
        torch.get_device_module(device).synchronize()
        start = time.perf_counter()
        output = workload.run(state)
        output = torch.empty(0) if output is None else output.cpu()
        seconds = time.perf_counter() - start
    time.sleep(SETTLING_SECONDS)
    return seconds / workload.steps, output


def build(contender: Contender, model: str) -> Workload:
    """The contender's workload, from the same seed as every other's."""
    if contender.device == "npu":
        import npukit  # noqa: F401
    torch.manual_seed(0)
    return contender.build(contender.device, model)


def serve(replies: TextIO, model: str) -> None:
    """Answers the requests on stdin, until it ends."""
    for line in sys.stdin:
        request = json.loads(line)
        if request:
            contender = CASES[request["case"]].contenders[request["contender"]]
            workload = build(contender, model)
            forget_peak_memory()
            first_seconds, _ = take_turn(workload, contender.device)
            output = take_turn(workload, contender.device)[1].flatten().tolist()
            reply = {"output": output, "first": first_seconds}
        else:
            seconds = take_turn(workload, contender.device)[0]
            reply = {"seconds": seconds, "memory": peak_memory()}
        print(json.dumps(reply), file=replies, flush=True)


def main() -> None:
    """Serves, and turns a failure into a reply."""
    replies = sys.stdout
    sys.stdout = sys.stderr  # Libraries print.
    try:
        serve(replies, *sys.argv[1:])
    except ModuleNotFoundError as error:
        print(json.dumps({"error": f"it needs {error.name}. Run: pip install {error.name}"}), file=replies)
    except (OSError, RuntimeError, ValueError) as error:
        print(json.dumps({"error": first_line(error)}), file=replies)
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main()
