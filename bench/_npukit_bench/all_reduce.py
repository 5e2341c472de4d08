"""all_reduce.py DEVICE STORE BYTES TIMES: the second of two ranks, which takes a turn for each line that it reads."""

import os
import subprocess
import sys
from collections.abc import Callable
from typing import Any

from _npukit_bench.case import Workload


def join(rank: int, device: str, store: str, size: int, times: int) -> tuple[Callable[[], Any], Callable[[Any], Any]]:
    import torch
    import torch.distributed as dist

    if device == "npu":
        import npukit  # noqa: F401
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    torch.set_num_threads(1)  # As under torchrun.
    dist.init_process_group("npuccl" if device == "npu" else "gloo", f"file://{store}", rank=rank, world_size=2)
    tensor = torch.empty(size // 4, device=device)

    def prepare() -> None:
        tensor.fill_(rank + 1)
        dist.barrier()

    def run(_: None) -> Any:
        for _step in range(times):
            dist.all_reduce(tensor)
        return tensor[-1:] / 2.0**times

    return prepare, run


def workload(device: str, _: str, size: int, times: int) -> Workload:
    store = os.path.join(os.environ["NPUKIT_BENCH_FOLDER"], "store")
    other = subprocess.Popen(
        [sys.executable, "-m", __name__, device, store, str(size), str(times)], stdin=subprocess.PIPE
    )
    prepare, run = join(0, device, store, size, times)

    def prepare_both() -> None:
        assert other.stdin
        os.write(other.stdin.fileno(), b"\n")
        prepare()

    return Workload(run, prepare_both, steps=times)


def main(device: str, store: str, size: str, times: str) -> None:
    prepare, run = join(1, device, store, int(size), int(times))
    for _ in sys.stdin:
        run(prepare()).cpu()
    os._exit(0)  # The first rank has been killed, so there is no group to leave.


if __name__ == "__main__":
    main(*sys.argv[1:])
