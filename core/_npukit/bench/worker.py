"""worker.py CASE SIDE MODEL: replies with a warm output and the first run's time, then with a time for each line."""

import json
import sys
import time
from typing import Any, TextIO

import torch

from _npukit.bench.cases import CASES
from _npukit.commands import first_line

# After this, the threads that a turn left spinning are asleep, and take no core from the other process.
SETTLING_SECONDS = 0.05


def serve(replies: TextIO, case: str, side: str, model: str) -> None:
    contender = CASES[case].peer if side == "peer" else CASES[case].ours
    if (device := contender.device) == "npu":
        import npukit  # noqa: F401
    torch.manual_seed(0)
    workload = contender.build(device, model)

    def turn() -> tuple[float, Any]:
        state = workload.prepare()
        torch.get_device_module(device).synchronize()
        start = time.perf_counter()
        output = workload.run(state).cpu()
        seconds = time.perf_counter() - start
        time.sleep(SETTLING_SECONDS)
        return seconds / CASES[case].steps, output

    with torch.inference_mode(not workload.trains):
        first, _ = turn()
        print(json.dumps({"output": turn()[1].flatten().tolist(), "first": first}), file=replies, flush=True)
        for _ in sys.stdin:
            print(json.dumps({"seconds": turn()[0]}), file=replies, flush=True)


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
