"""Runs a function of a test file on several ranks. This file is also the program of each."""

import contextlib
import datetime
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path


def run(function, size, *arguments, timeout=60, launchers=None, check=True, **variables):
    """Calls `function(rank, size, *arguments)` in a group. Gives each rank's exit status and output."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"}
    environment |= {"GLOO_SOCKET_IFNAME": "lo", "LOCAL_WORLD_SIZE": str(size), "WORLD_SIZE": str(size)}
    environment |= {name: str(value) for name, value in variables.items()}
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        command = [
            __file__,
            function.__code__.co_filename,
            function.__name__,
            folder,
            str(timeout),
            *map(str, arguments),
        ]
        ranks = []
        for rank in range(size):
            log = stack.enter_context(open(f"{folder}/{rank}.log", "w"))
            launcher = launchers[rank] if launchers else []
            ranks.append(
                subprocess.Popen(
                    [*launcher, sys.executable, *command], env=environment | {"RANK": str(rank)}, stdout=log, stderr=log
                )
            )
            stack.callback(ranks[-1].wait)
            stack.callback(ranks[-1].kill)
        results = [(process.wait(600), Path(f"{folder}/{rank}.log").read_text()) for rank, process in enumerate(ranks)]
    assert not check or not any(status for status, _ in results), "\n".join(
        f"exit {s}: {text[-3000:]}" for s, text in results
    )
    return results


def main(source, name, folder, timeout, *arguments):
    import torch
    import torch.distributed as dist

    import npukit  # noqa: F401
    from npukit.distributed import _neighbours

    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    function = runpy.run_path(source)[name]
    if per_host := os.environ.get("TEST_RANKS_PER_HOST"):
        _neighbours.host_identity = lambda: str(rank // int(per_host))
    torch.npu.set_device(rank % torch.npu.device_count())
    # Processes take their time to start, and the tests of faults want a short timeout.
    store = dist.FileStore(f"{folder}/store", size)
    store.set(str(rank), "")
    store.wait([str(peer) for peer in range(size)])
    dist.init_process_group(
        store=store,
        rank=rank,
        world_size=size,
        timeout=datetime.timedelta(seconds=float(timeout)),
        device_id=torch.npu.current_device() if os.environ.get("TEST_BINDS_DEVICE") else None,
    )
    function(rank, size, *arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
