"""worker.py MODEL: answers each line of JSON with another.

A case and a contender make it build that workload, and give a warm output and the first run's time. Null makes it take
a turn, and give the time, the peak memory, the fallbacks so far, and the first run's time again.
"""

import contextlib
import ctypes
import gc
import json
import sys
import time
from pathlib import Path
from typing import Any, TextIO

import torch

from _npukit import runtime
from _npukit.commands import first_line
from _npukit_bench.case import Case, Contender, Workload, process_memory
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


def forget_peak_device_memory(device: str) -> None:
    """Resets the peak of the device's allocator."""
    if device != "cpu":
        torch.get_device_module(device).reset_peak_memory_stats()


def peak_device_memory(device: str) -> int | None:
    """The peak of what the device's allocator has handed out, in bytes. The CPU keeps no such count."""
    return None if device == "cpu" else int(torch.get_device_module(device).max_memory_allocated())


def use_exact_math() -> None:
    """No TF32, and no partial sums in 16 bits, so that neither side of a comparison rounds more than the other."""
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False


def take_turn(workload: Workload, device: str, repeats: int) -> tuple[float, Any]:
    """Runs the workload. Gives the seconds for each step, and the output on the CPU."""
    with torch.inference_mode(not workload.trains):
        state = workload.prepare()
        torch.get_device_module(device).synchronize()
        start = time.perf_counter()
        for _ in range(repeats):
            output = workload.run(state)
        output = torch.empty(0) if output is None else output.cpu()
        seconds = time.perf_counter() - start
    time.sleep(SETTLING_SECONDS)
    return seconds / (workload.steps * repeats), output


class Loaded:
    """A contender's workload, from the same seed as every other's, after its first run."""

    def __init__(self, case: Case, contender: Contender, model: str) -> None:
        self._on_gpu = case.on_gpu
        self._device = contender.device
        if self._device == "npu":
            import npukit  # noqa: F401
        if self._on_gpu:
            use_exact_math()
        torch.manual_seed(0)
        self._workload = contender.build(self._device, model)
        forget_peak_memory()
        if self._on_gpu and self._device != "cpu":  # The contenders share the GPU's memory.
            torch.get_device_module(self._device).empty_cache()
        runtime.reset_counts()
        self._first_seconds, _ = take_turn(self._workload, self._device, repeats=1)

    def warm_up(self) -> dict[str, Any]:
        """The reply to the request that loaded it."""
        _, output = take_turn(self._workload, self._device, self._workload.repeats)
        if self._on_gpu:  # Tuning a kernel takes memory that running it does not.
            forget_peak_device_memory(self._device)
        return {"output": output.flatten().tolist(), "first": self._first_seconds}

    def measure(self) -> dict[str, Any]:
        """The reply to a request for a turn."""
        seconds, _ = take_turn(self._workload, self._device, self._workload.repeats)
        resident = process_memory("VmHWM") - self._workload.resting_memory
        memory = peak_device_memory(self._device) if self._on_gpu else resident
        fallbacks = runtime.fallback_counts()
        return {"seconds": seconds, "memory": memory, "fallbacks": fallbacks, "first": self._first_seconds}


def serve(replies: TextIO, model: str) -> None:
    """Answers the requests on stdin, until it ends."""
    for line in sys.stdin:
        request = json.loads(line)
        if request:
            case = CASES[request["case"]]
            loaded = Loaded(case, case.contenders[request["contender"]], model)
            reply = loaded.warm_up()
        else:
            reply = loaded.measure()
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
