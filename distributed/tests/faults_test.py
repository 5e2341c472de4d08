"""When a rank dies, hangs or calls something else, the others say so in time."""

import os
import re
import signal
import time

import pytest
import torch
import torch.distributed as dist

from distributed.tests import ranks

TIMEOUT = 4


def with_a_fault(rank, size, fault):
    x = torch.ones(300_000, device="npu")
    dist.all_reduce(x)
    torch.npu.synchronize()
    if rank == 1 and fault == "dies":
        if os.fork() == 0:  # As a data loader's worker, it holds the rank's descriptors a little longer.
            time.sleep(2 * (os.environ.get("TEST_RANKS_PER_HOST") is None))
            os._exit(0)
        os.kill(os.getpid(), signal.SIGKILL)
    if rank == 1 and fault == "hangs":
        time.sleep(TIMEOUT + 2)
        return
    start = time.monotonic()
    try:
        if rank == 1 and fault == "calls another":
            dist.broadcast(x, 0)
        else:
            dist.all_reduce(x[rank == 1 and fault == "has another size" :])
        x.cpu()
    except RuntimeError as error:
        print(f"after {time.monotonic() - start:.0f} s: {error}")
    with pytest.raises(RuntimeError, match="the group has failed"):
        dist.all_reduce(x)
    assert torch.ones(3, device="npu").sum().item() == 3


FAULTS = {
    "dies": r"after [01] s: npuccl's all_reduce.* rank 1 has died",
    "hangs": r"after [45] s: npuccl's all_reduce.*(waiting for rank 1|rank 1 has died or timed out)",
    "calls another": r"after [01] s: npuccl's all_reduce.* rank 1 called broadcast\(float32, at rank 0\) instead",
    "has another size": r"after [01] s: npuccl's all_reduce.* rank 1 sends 1199996 bytes",
}
SETTINGS = {"host": {}, "discrete": {"NPUKIT_PROFILE": "discrete"}, "two hosts": {"TEST_RANKS_PER_HOST": 1}}


@pytest.mark.parametrize(
    ("fault", "setting"),
    [*((fault, "host") for fault in FAULTS), ("dies", "discrete"), ("dies", "two hosts"), ("hangs", "two hosts")],
)
def test_the_others_name_the_collective_and_the_rank(fault, setting):
    before = set(os.listdir("/dev/shm"))
    results = ranks.run(
        with_a_fault, 2 if setting == "two hosts" else 3, fault, timeout=TIMEOUT, check=False, **SETTINGS[setting]
    )
    for status, output in results[::2]:
        assert status == 0 and re.search(FAULTS[fault], output), output
    assert not any("npuccl" in name for name in set(os.listdir("/dev/shm")) - before)


def lost_messages(rank, size):
    if rank == 1:
        dist.send(torch.ones(3, device="npu"), 0)
        return
    with pytest.raises(RuntimeError, match=r"recv from rank 1 failed.*sent 12 bytes of float32.*8 bytes of int32"):
        dist.recv(torch.empty(2, dtype=torch.int32, device="npu"), 1)
        torch.npu.synchronize()


def test_a_message_of_another_size_is_an_error():
    ranks.run(lost_messages, 2, timeout=TIMEOUT)


def lonely_barrier(rank, size):
    if rank == 0:
        with pytest.raises(dist.DistBackendError, match="barrier failed on rank 0: rank 1 has died or left"):
            dist.barrier()


def test_a_barrier_notices_a_rank_that_has_left():
    ranks.run(lonely_barrier, 2)
