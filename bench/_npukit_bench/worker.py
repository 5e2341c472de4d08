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
from _npukit_bench.case import Workload
from _npukit_bench.cases import CASES

# After this, the threads that a turn left spinning are asleep, and take no core from the next process.
SETTLING_SECONDS = 0.05


def forget_peak_memory() -> None:
    """Loading a model needs memory that running it does not."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")


def peak_memory() -> int:
    return int(re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]) << 10


def turn(workload: Workload, device: str) -> tuple[float, Any]:
    with torch.inference_mode(not workload.trains):
        state = workload.prepare()
        torch.get_device_module(device).synchronize()
        start = time.perf_counter()
        output = workload.run(state)
        output = torch.empty(0) if output is None else output.cpu()
        seconds = time.perf_counter() - start
    time.sleep(SETTLING_SECONDS)
    return seconds / workload.steps, output


def serve(replies: TextIO, model: str) -> None:
    for request in map(json.loads, sys.stdin):
        if request:
            contender = CASES[request["case"]].contenders[request["contender"]]
            if (device := contender.device) == "npu":
                import npukit  # noqa: F401
            torch.manual_seed(0)
            workload = contender.build(device, model)
            forget_peak_memory()
            first, _ = turn(workload, device)
            reply = {"output": turn(workload, device)[1].flatten().tolist(), "first": first}
        else:
            reply = {"seconds": turn(workload, device)[0], "memory": peak_memory()}
        print(json.dumps(reply), file=replies, flush=True)


def main() -> None:
    replies, sys.stdout = sys.stdout, sys.stderr  # Libraries print.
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
