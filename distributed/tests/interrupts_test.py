"""Ctrl-C ends every wait behind a stopped rank, and leaves the device usable. Rank 0 waits, and rank 1 is stopped."""

import datetime
from functools import partial

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional

from core.tests.releases import all_gather_single
from distributed.tests import ranks
from distributed.tests.stopping import interrupt, process_ids, stopped, within

MINUTE = datetime.timedelta(minutes=1)
LAST = -1  # Ends a run of collectives whose length rank 1 does not know.


def new_group():
    """Afterwards no rank holds the store's lock, so either may be stopped."""
    group = dist.new_group(timeout=MINUTE)
    dist.barrier()
    return group


def check_device():
    with within(5, "the device is usable"):
        assert torch.ones(3, device="npu").sum().item() == 3


def wait_for_the_stream(work, x, group):
    work.wait()
    torch.npu.current_stream().synchronize()


def read_an_item(work, x, group):
    work.wait()
    x[0].item()


def read_in_backward(work, x, group):
    y = torch.ones(2, device="npu", requires_grad=True) * 2
    y.register_hook(lambda grad: grad * x[0].item())
    work.wait()
    y.sum().backward()


# The device of an all-reduce that is queued, and how to wait for it.
QUEUED = {
    "wait": ("cpu", lambda work, x, group: work.wait()),
    "wait with a timeout": ("npu", lambda work, x, group: work.wait(MINUTE)),
    "synchronize": ("npu", lambda work, x, group: torch.npu.synchronize()),
    "Stream.synchronize": ("npu", wait_for_the_stream),
    "item": ("npu", read_an_item),
    "backward": ("npu", read_in_backward),
    "barrier": ("npu", lambda work, x, group: dist.barrier(group)),
    "all_reduce": ("cpu", lambda work, x, group: dist.all_reduce(torch.ones(1), group=group)),
}


def queued_calls_go_on(rank, other):
    group = new_group()
    for name, (device, wait) in QUEUED.items():
        x = torch.full([300_000], rank + 1.0, device=device)
        if rank == 0:
            with stopped(other):
                work = dist.all_reduce(x, group=group, async_op=True)
                interrupt(partial(wait, work, x, group), name)
                with torch.npu.stream(torch.npu.Stream()):
                    check_device()
        dist.all_reduce(torch.ones(1))  # Rank 1 makes its call only after this.
        if rank == 1:
            work = dist.all_reduce(x, group=group, async_op=True)
        if rank == 1 and name == "all_reduce":
            dist.all_reduce(torch.ones(1), group=group)
        work.wait()
        assert x.cpu().unique().tolist() == [3], name
        dist.barrier(group)


def a_full_queue_loses_no_call(rank, other):
    """A call is several submissions. Shorter calls in between make each interrupt land in a different one."""
    group, ones, outputs = new_group(), torch.ones(2, device="npu"), []

    def gather(values, stride=2):
        outputs.append(torch.zeros(4, stride).npu()[:, 0])  # Gaps need a copy after the collective.
        return all_gather_single(outputs[-1], values, group=group, async_op=True)

    if rank == 0:
        with stopped(other):
            for shift in range(8):
                interrupt(partial(gather, ones), "a full queue")
                for _ in range(shift):
                    gather(ones, stride=1)
            check_device()
    dist.all_reduce(torch.ones(1))
    if rank == 0:
        gather(ones * LAST)
    while rank == 1 and (not outputs or outputs[-1][0].item() != LAST):
        gather(ones).wait()
    torch.npu.synchronize()
    counts = [None, None]
    dist.all_gather_object(counts, sum(output.tolist() == [1] * 4 for output in outputs))
    assert counts[0] == counts[1] > 100


def destroy_behind_a_queued_call(group):
    dist.all_reduce(torch.ones(3, device="npu"), group=group, async_op=True).wait()
    dist.destroy_process_group(group)


def sum_sparse(group):
    dist.all_reduce(torch.eye(3).to_sparse(), group=group)


# Calls that the caller itself carries out, and how the other rank hears of their end.
UNFINISHED = {
    "barrier": (dist.barrier, "barrier was interrupted on rank 0"),
    "all_reduce": (lambda group: dist.all_reduce(torch.ones(3), group=group), "all_reduce.* was interrupted on rank 0"),
    "sparse": (sum_sparse, "all_reduce.* was interrupted on rank 0"),
    "recv": (lambda group: dist.recv(torch.ones(3), 1, group), "recv from rank 1 was interrupted on rank 0"),
    "destroy_process_group": (destroy_behind_a_queued_call, "it was aborted on rank 0"),
}


def unfinished_calls_end_their_group(rank, other):
    for name, (call, reason) in UNFINISHED.items():
        group = new_group()
        if rank == 0:
            with stopped(other):
                interrupt(partial(call, group), name)
                check_device()
        dist.barrier()
        with within(5, name), pytest.raises(RuntimeError, match=reason):
            dist.recv(x := torch.ones(3, device="npu"), 1 - rank, group)
            x.cpu()


def destroying_the_group_frees_the_stream(rank, other):
    group, x = new_group(), torch.ones(3, device="npu")
    if rank == 0:
        with stopped(other):
            dist.all_reduce(x, group=group, async_op=True).wait()
            interrupt(x.cpu, "cpu")
            with within(5, "destroy_process_group"):
                dist.destroy_process_group(group)
            check_device()
    dist.barrier()


def functional_collectives(rank, other):
    group = new_group()
    if rank == 0:
        with stopped(other):
            interrupt(lambda: functional.all_reduce(torch.ones(3), "sum", group) + 1, "wait_tensor")
        group.abort()
    dist.barrier()


def joining(rank):
    if rank == 0:
        interrupt(dist.new_group, "new_group")
    dist.barrier()
    dist.destroy_process_group()
    if rank == 0:
        interrupt(lambda: dist.init_process_group(store=dist.HashStore(), rank=0, world_size=2), "init_process_group")
        check_device()


def behind_a_stopped_rank(rank, size):
    other = process_ids()[1]
    queued_calls_go_on(rank, other)
    a_full_queue_loses_no_call(rank, other)
    unfinished_calls_end_their_group(rank, other)
    destroying_the_group_frees_the_stream(rank, other)
    functional_collectives(rank, other)
    joining(rank)


@pytest.mark.parametrize(
    "variables", [{}, {"TEST_RANKS_PER_HOST": 1, "NPUKIT_PROFILE": "discrete"}], ids=["one host", "two hosts, discrete"]
)
def test_ctrl_c_ends_every_wait(variables):
    print(ranks.run(behind_a_stopped_rank, 2, **variables)[0][1])


def result_that_the_host_must_copy(rank, size):
    """Without programs, the copy to a non-contiguous output is a fallback, which waits for the collective."""
    other, group = process_ids()[1 - rank], new_group()
    x = torch.ones(4, 4).to("npu").t()
    if rank == 0:
        with stopped(other):
            interrupt(lambda: dist.all_reduce(x, group=group, async_op=True), "a copy that falls back")
    dist.barrier()
    if rank == 1:
        dist.all_reduce(x, group=group)
        assert x.cpu().unique().tolist() == [2]
    dist.barrier(group)


def test_ctrl_c_ends_a_fallback_behind_a_collective():
    ranks.run(result_that_the_host_must_copy, 2, NPUKIT_PROFILE="copy-only", NPUKIT_FALLBACK="allow")
