"""A rank that aborts or fails is gone in seconds, and the others hear of it. One that has finished does its share."""

import datetime
import os
import signal
import sys
import threading
import time
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

from distributed.tests import ranks
from distributed.tests.stopping import interrupt, process_ids, stopped, within

TIMEOUT = datetime.timedelta(minutes=1)
SECONDS = 10  # Far below the timeout.
LARGE = 8 << 20  # More elements than sockets and rings hold.


def new_group(members=None):
    group = dist.new_group(members, TIMEOUT)
    dist.barrier()
    return group


def reduce_on(device):
    def call(group):
        dist.all_reduce(x := torch.ones(3, device=device), group=group)
        x.cpu()

    return call


def receive_on(device):
    def call(group):
        dist.recv(x := torch.ones(3, device=device), 2, group)
        x.cpu()

    return call


def send_on(device):
    def call(group):
        dist.send(x := torch.ones(LARGE, device=device), 2, group)
        x.cpu()

    return call


# Each of them waits for rank 2.
WAITS = {
    "barrier": dist.barrier,
    "sparse": lambda group: dist.all_reduce(torch.eye(3).to_sparse(), group=group),
    **{
        f"{make.__name__} {device}": make(device)
        for make in (reduce_on, receive_on, send_on)
        for device in ("npu", "cpu")
    },
}


def abort_ends_this_ranks_wait(rank, processes):
    for name, wait in WAITS.items():
        group = new_group()
        if rank == 0:
            threading.Timer(0.2, group.abort).start()
            with stopped(processes[2]), within(SECONDS, name), pytest.raises(RuntimeError, match="aborted on rank 0"):
                wait(group)
        dist.barrier()


def abort_ends_the_others_waits(rank):
    for name, wait in WAITS.items():
        group = new_group()
        if rank == 2:
            time.sleep(0.2)
            group.abort()
        else:
            with within(SECONDS, name), pytest.raises(RuntimeError, match="aborted on rank 2"):
                wait(group)
        dist.barrier()


def a_failure_reaches_a_rank_that_waits_for_another(rank):
    group = new_group()
    if rank == 2:
        group.abort()
    if rank == 0:
        with within(SECONDS, "recv"), pytest.raises(RuntimeError, match=r"rank 2 has failed \(it was aborted"):
            dist.recv(x := torch.ones(3, device="npu"), 1, group)
            x.cpu()
    dist.barrier()


def cleaning_up_after_an_error(rank):
    group = new_group()
    if rank == 0:
        with within(SECONDS, "destroy_process_group"), pytest.raises(ZeroDivisionError):
            try:
                dist.all_reduce(torch.ones(3, device="npu"), group=group, async_op=True).wait()
                raise ZeroDivisionError
            finally:
                dist.destroy_process_group(group)
        assert torch.ones(3, device="npu").sum().item() == 3
    dist.barrier()


def a_rank_dies_in_mid_transfer(rank, processes):
    group, x = new_group([0, 2]), torch.ones(LARGE)
    if rank == 2:
        work = dist.irecv(x, 0, group)
    dist.barrier()
    if rank == 2:
        time.sleep(2 * SECONDS)
    if rank == 0:
        time.sleep(0.2)  # For rank 2 to be out of the barrier.
        os.kill(processes[2], signal.SIGSTOP)
        work = dist.isend(x, 2, group)
        os.kill(processes[2], signal.SIGKILL)
        with within(SECONDS, "send"), pytest.raises(RuntimeError, match="rank 2 has died"):
            work.wait()


def between_hosts(rank, size):
    processes = process_ids()
    abort_ends_this_ranks_wait(rank, processes)
    abort_ends_the_others_waits(rank)
    a_failure_reaches_a_rank_that_waits_for_another(rank)
    cleaning_up_after_an_error(rank)
    a_rank_dies_in_mid_transfer(rank, processes)


def test_abort_and_failure_cross_hosts():
    """Ranks 0 and 1 share a host, and rank 2 has another."""
    results = ranks.run(between_hosts, 3, check=False, TEST_RANKS_PER_HOST=2)
    assert [status for status, _ in results] == [0, 0, -signal.SIGKILL], "\n".join(output for _, output in results)
    assert "npuccl gave up the unfinished calls of rank 0" in results[0][1]


def has_exited(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True


def exiting(rank, size):
    """Rank 0 is late for a broadcast from each of the others, which leave in different ways."""
    processes = process_ids()
    groups = {peer: new_group([0, peer]) for peer in range(1, size)}
    x = torch.full([300_000], float(rank), device="npu")
    if rank > 0:
        dist.broadcast(x, rank, groups[rank], async_op=True).wait()
    if rank == 1:
        raise ZeroDivisionError
    if rank == 2:
        sys.exit(3)
    if rank == 3:
        interrupt(x.cpu, "cpu")  # As in `mp.spawn`, which exits with 0 after Ctrl-C.
    if rank > 0:
        return

    deadline = time.monotonic() + 2 * SECONDS
    while not all(map(has_exited, processes[1:4])):
        assert time.monotonic() < deadline, "a rank hangs at exit"
        time.sleep(0.05)
    for peer in (1, 2, 3):
        with pytest.raises(RuntimeError, match=rf"rank {peer} has failed \(it was aborted"):
            dist.broadcast(x, peer, groups[peer])
            x.cpu()
    dist.broadcast(x, 4, groups[4])
    assert x.unique().tolist() == [4]


def test_only_a_rank_that_has_finished_waits_at_exit():
    """Rank 1 shares rank 0's host."""
    results = ranks.run(exiting, 5, check=False, TEST_RANKS_PER_HOST=2)
    assert [status for status, _ in results] == [0, 1, 3, 0, 0], "\n".join(output for _, output in results)
