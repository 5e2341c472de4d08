"""An all-reduce between two ranks. The worker is rank 0, and starts rank 1 as: all_reduce.py DEVICE STORE BYTES TIMES

Rank 1 takes a turn for each line that it reads.
"""

import os
import subprocess
import sys
from typing import Any

from _npukit_bench.case import FLOAT32_BYTES, Workload

RANKS = 2


def _join(rank: int, device: str, store: str, size: int, times: int) -> Workload:
    """Joins the group, and gives this rank's side of a turn."""
    import torch
    import torch.distributed as dist

    backend = "gloo"
    if device == "npu":
        import npukit  # noqa: F401

        backend = "npuccl"
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    torch.set_num_threads(1)  # As under torchrun.
    dist.init_process_group(backend, f"file://{store}", rank=rank, world_size=RANKS)
    tensor = torch.empty(size // FLOAT32_BYTES, device=device)

    def prepare() -> None:
        tensor.fill_(rank + 1)
        dist.barrier()

    def run(_: None) -> Any:
        for _step in range(times):
            dist.all_reduce(tensor)
        return tensor[-1:] / float(RANKS) ** times

    return Workload(run, prepare, steps=times)


def workload(device: str, _: str, size: int, times: int) -> Workload:
    """`times` all-reduces of `size` bytes."""
    store = os.path.join(os.environ["NPUKIT_BENCH_FOLDER"], "store")
    command = [sys.executable, "-m", __name__, device, store, str(size), str(times)]
    second_rank = subprocess.Popen(command, stdin=subprocess.PIPE)
    own_side = _join(0, device, store, size, times)

    def prepare_both() -> None:
        assert second_rank.stdin
        os.write(second_rank.stdin.fileno(), b"\n")
        own_side.prepare()

    return Workload(own_side.run, prepare_both, steps=times)


def main(device: str, store: str, size: str, times: str) -> None:
    """Runs rank 1 until its input ends."""
    own_side = _join(1, device, store, int(size), int(times))
    for _ in sys.stdin:
        state = own_side.prepare()
        own_side.run(state).cpu()
    os._exit(0)  # Rank 0 has been killed, so there is no group to leave.


if __name__ == "__main__":
    main(*sys.argv[1:])
