"""Every collective, on every transport. Each rank works out all the ranks' inputs, and so what it must get."""

import functools
import os
import resource
import time

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from runfiles import Runfiles

import npukit
from core.tests.releases import HAS_GATHER_SINGLE, all_gather_single, reduce_scatter_single
from distributed.tests import ranks

Op = dist.ReduceOp
FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
INTEGERS = [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8]
ARITHMETIC = {Op.SUM: torch.add, Op.PRODUCT: torch.mul, Op.MIN: torch.minimum, Op.MAX: torch.maximum}
BITWISE = {Op.BAND: torch.bitwise_and, Op.BOR: torch.bitwise_or, Op.BXOR: torch.bitwise_xor}
LAYOUTS = {
    "contiguous": lambda x: x,
    "transposed": lambda x: x.t().contiguous().t(),
    "gaps": lambda x: x.repeat_interleave(2, 1)[:, ::2],
}


def data(rank, *shape, dtype=torch.float32):
    values = torch.randn(shape, generator=torch.Generator().manual_seed(rank), dtype=torch.float64)
    return (
        values > 0
        if dtype == torch.bool
        else values.to(dtype)
        if dtype.is_floating_point
        else (values * 2**58).long().to(dtype)
    )


def combined(terms, op=Op.SUM):
    """In the order of the ranks, with halves rounded once."""
    dtype = terms[0].dtype
    terms = [term.float() if dtype in FLOATS[2:] else term for term in terms]
    total = functools.reduce((ARITHMETIC | BITWISE)[Op.SUM if op == Op.AVG else op], terms)
    return (total / len(terms) if op == Op.AVG else total).to(dtype)


def same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, check_device=False, equal_nan=True)


def reductions(rank, size, device):
    for dtype in [*FLOATS, *INTEGERS, torch.bool]:
        for op in [*ARITHMETIC, *([Op.AVG] if dtype in FLOATS else BITWISE)]:
            x = data(rank, 7, dtype=dtype).to(device)
            dist.all_reduce(x, op)
            same(x, combined([data(peer, 7, dtype=dtype) for peer in range(size)], op))
    for count in (0, 1, 4097, 700_001):
        dist.all_reduce(x := data(rank, count).to(device))
        same(x, combined([data(peer, count) for peer in range(size)]))
    dist.all_reduce(x := torch.tensor([100 + rank, -7], dtype=torch.int8, device=device), Op.AVG)
    assert x.tolist() == [100 + (size - 1) // 2, -7]
    dist.all_reduce(x := torch.tensor([float("nan") if rank == 1 else 1.0], device=device), Op.MAX)
    assert x.isnan().all()
    dist.all_reduce(x := torch.ones(2, device=device), dist._make_nccl_premul_sum(rank + 1.0))
    assert x.tolist() == [size * (size + 1) / 2] * 2
    dist.all_reduce(x := torch.tensor([1 + 2j]).to(device))
    assert x.item() == size * (1 + 2j)


def movements(rank, size, device, layout, rows, dtype):
    def put(x):
        return LAYOUTS[layout](x.to(device, copy=True))

    def blank(count=rows):
        return put(torch.zeros(count, 3, dtype=dtype))

    parts, last = [data(peer, rows, 3, dtype=dtype) for peer in range(size)], size - 1
    wholes = [data(peer, size * rows, 3, dtype=dtype) for peer in range(size)]
    mine = slice(rank * rows, (rank + 1) * rows)

    dist.broadcast(x := put(parts[rank]), last)
    same(x, parts[last])
    dist.all_reduce(x := put(parts[rank]), async_op=True).wait()
    same(x, combined(parts))
    dist.reduce(x := put(parts[rank]), last, Op.MAX)
    same(x, combined(parts, Op.MAX) if rank == last else parts[rank])
    dist.all_gather(xs := [blank() for _ in parts], put(parts[rank]))
    same(xs, parts)
    all_gather_single(x := blank(size * rows), put(parts[rank]))
    same(x, torch.cat(parts))
    dist.gather(put(parts[rank]), xs := [blank() for _ in parts] if rank == last else None, last)
    same(xs, parts if rank == last else None)
    if HAS_GATHER_SINGLE:
        dist.gather_single(put(parts[rank]), x := blank(size * rows) if rank == last else None, last)
        same(x, torch.cat(parts) if rank == last else None)
    dist.scatter(x := blank(), list(map(put, parts)) if rank == last else None, last)
    same(x, parts[rank])
    dist.reduce_scatter(x := blank(), list(map(put, wholes[rank].tensor_split(size))))
    same(x, combined(wholes)[mine])
    reduce_scatter_single(x := blank(), put(wholes[rank]))
    same(x, combined(wholes)[mine])
    dist.all_to_all_single(x := blank(size * rows), put(wholes[rank]))
    same(x, torch.cat([whole[mine] for whole in wholes]))


def uneven(rank, size, device):
    def message(source, target):
        return data(source * size + target, (source + 2 * target) % 4, 2)

    sends = [message(rank, peer).to(device) for peer in range(size)]
    expected = [message(peer, rank) for peer in range(size)]
    dist.all_to_all(xs := [torch.empty_like(x, device=device) for x in expected], sends)
    same(xs, expected)
    x = torch.empty_like(torch.cat(expected), device=device)
    dist.all_to_all_single(x, torch.cat(sends), list(map(len, expected)), list(map(len, sends)))
    same(x, torch.cat(expected))
    dist.all_gather(xs := [torch.empty(peer, device=device) for peer in range(size)], data(rank, rank).to(device))
    same(xs, [data(peer, peer) for peer in range(size)])


def other_forms(rank, size, device):
    parts = [data(peer, 2 * size) for peer in range(size)]
    x, total, whole, group = parts[rank].to(device), combined(parts), torch.cat(parts), dist.group.WORLD
    with dist._coalescing_manager(device=torch.device(device), async_ops=True) as manager:
        for y in (ys := [x.clone(), x[:3].clone()]):
            dist.all_reduce(y)
    manager.wait()
    same(ys, [total, total[:3]])
    with dist._coalescing_manager():
        for y in (ys := [x.new_empty(len(whole)) for _ in range(2)]):
            all_gather_single(y, x)
    same(ys, [whole, whole])
    with dist._coalescing_manager():
        for y in (ys := [x.new_empty(2) for _ in range(2)]):
            reduce_scatter_single(y, x)
    same(ys, [total.chunk(size)[rank]] * 2)
    dist.all_gather_coalesced(lists := [[x.new_empty(2), x.new_empty(1)] for _ in parts], [x[:2], x[:1]])
    same(lists, [[part[:2], part[:1]] for part in parts])
    same(
        dist.all_reduce(x.clone(), async_op=True).get_future().then(lambda done: done.value()[0] * 2).wait(), total * 2
    )

    same(functional.all_reduce(x, "sum", group).wait(), total)
    same(functional.all_gather_tensor(x, 0, group).wait(), whole)
    same(functional.reduce_scatter_tensor(x, "avg", 0, group).wait(), combined(parts, Op.AVG).chunk(size)[rank])
    same(functional.all_to_all_single(x, None, None, group).wait(), torch.cat([p.chunk(size)[rank] for p in parts]))
    same(functional.broadcast(x, 1, group).wait(), parts[1])


def objects(rank, size):
    dist.all_gather_object(found := [None] * size, {"rank": "x" * rank})
    assert found == [{"rank": "x" * peer} for peer in range(size)]
    dist.broadcast_object_list(found := [rank, str(rank)], 1, device=torch.device("npu", torch.npu.current_device()))
    assert found == [1, "1"]
    dist.gather_object(rank, found := [None] * size if rank == 0 else None)
    dist.scatter_object_list(back := [None], found)
    assert back == [rank]


def messages(rank, size, device):
    after, before = (rank + 1) % size, (rank - 1) % size
    for count in (0, 5, 600_000):
        x, y = data(rank, count, 2).to(device).t(), torch.empty(count, 2, device=device).t()
        if device == "cpu":  # These go through Gloo, which takes no other layout.
            x, y = x.contiguous(), y.contiguous()
        for work in dist.batch_isend_irecv([dist.P2POp(dist.isend, x, after), dist.P2POp(dist.irecv, y, before)]):
            work.wait()
        same(y, data(before, count, 2).t())
    if rank == 0:
        for work in [dist.isend(torch.full([3], tag, device=device), 1, tag=tag) for tag in (7, 8)]:
            work.wait()
    for tag in (8, 7) if rank == 1 else ():
        dist.recv(x := torch.empty(3, dtype=torch.int64, device=device), 0, tag=tag)
        assert x.tolist() == [tag] * 3


def subgroups(rank, size):
    members = [0, size - 1]
    group, alone = dist.new_group(members), dist.new_subgroups(1)[0]
    dist.all_reduce(x := torch.tensor([rank + 1.0], device="npu"), group=alone)
    if rank in members:
        dist.all_reduce(x, group=group)
        dist.broadcast(x.add_(rank), size - 1, group=group)
        dist.destroy_process_group(group)
    assert x.item() == (2 * size if rank in members else rank + 1)


def profiled():
    with torch.profiler.profile() as profiler:
        dist.all_reduce(torch.ones(9, device="npu"))
    (op,) = (event for event in profiler.events() if event.name == "c10d::allreduce_")
    assert "npuccl: all_reduce" in [kernel.name for kernel in op.kernels]


def subnormals(rank, size, device):
    """A blocking call may reduce in the caller, and another in a thread that the caller started."""
    tiny = torch.full([5000], 2.0**-140)
    x, y, z = (tiny.to(device, copy=True) for _ in range(3))
    assert torch.set_flush_denormal(True)
    group = dist.new_group()
    torch.npu.synchronize()
    dist.all_reduce(x, group=group)
    dist.all_reduce(y, group=group, async_op=True).wait()
    dist.all_reduce(z, dist._make_nccl_premul_sum(2.0), group=group)
    assert (tiny * 2).count_nonzero() == 0, "the caller's mode is kept"
    torch.set_flush_denormal(False)
    assert x.cpu().equal(tiny * size) and y.cpu().equal(tiny * size)
    assert z.cpu().equal(tiny * 2 * size)


def everything(rank, size):
    for device in ("npu", "cpu"):
        reductions(rank, size, device)
        for layout in LAYOUTS:
            for rows, dtype in [(4, torch.bfloat16), (0, torch.float32), (2, torch.bool), (30_000, torch.int64)]:
                movements(rank, size, device, layout, rows, dtype)
        for check in (uneven, other_forms, messages, subnormals):
            check(rank, size, device)
    objects(rank, size)
    subgroups(rank, size)
    profiled()
    dist.barrier()
    assert npukit.fallback_counts() == {}
    dist.destroy_process_group()


@pytest.mark.parametrize(
    ("size", "variables"),
    [(2, {}), (3, {"NPUKIT_PROFILE": "discrete"}), (3, {"TEST_RANKS_PER_HOST": 2})],
    ids=["shared memory", "discrete", "two hosts"],
)
def test_everything(size, variables):
    ranks.run(everything, size, **variables)


def without_shared_memory(rank, size):
    if rank == 1:
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 16, resource.RLIM_INFINITY))
    dist.all_reduce(x := data(rank, 100_000).to("npu"), group=dist.new_group())
    same(x, combined([data(peer, 100_000) for peer in range(size)]))


def test_too_little_shared_memory_is_only_slower():
    assert "npuccl uses Gloo, which is slower" in ranks.run(without_shared_memory, 2)[1][1]


def on_streams(rank, size):
    x, side = torch.zeros(100_000, device="npu"), torch.npu.Stream()
    side.wait_stream(torch.npu.current_stream())
    with torch.npu.stream(side):
        torch.npu._sleep(rank * 2 * 10**9)
        start = time.monotonic()
        work = dist.all_reduce(x.add_(1), async_op=True)
        dist.all_reduce(x)
    # The host and the default stream go on, while the collectives wait for the other rank's stream.
    assert torch.ones(9, device="npu").sum().item() == 9 and time.monotonic() - start < 1
    assert not work.is_completed()
    torch.npu.current_stream().wait_stream(side)
    assert x.unique().tolist() == [4] and work.is_completed()

    # Memory that was freed is not reused before its collective is over, and exit waits for the last one.
    out = torch.empty(2 * 5000, device="npu")
    torch.npu._sleep(rank * 10**8)
    work = all_gather_single(out, torch.full([5000], 3.0, device="npu"), async_op=True)
    torch.zeros(5000, device="npu")
    work.wait()
    assert out.unique().tolist() == [3]
    time.sleep(rank)
    work = dist.broadcast(out.fill_(rank), 0, async_op=True)
    assert rank == 0 or (work.wait() and out.unique().tolist() == [0])


@pytest.mark.parametrize("profile", ["", "discrete"])
def test_work_is_ordered_on_streams(profile):
    ranks.run(on_streams, 2, NPUKIT_PROFILE=profile)


def through_the_driver(rank, size):
    for layout in LAYOUTS:
        npukit.reset_counts()
        movements(rank, size, "npu", layout, 4, torch.float32)
        assert npukit.launch_counts()["collective"] == 4
    npukit.reset_counts()
    movements(rank, size, "npu", "contiguous", 4, torch.int64)
    assert "collective" not in npukit.launch_counts()
    with pytest.raises(RuntimeError, match=rf"rank {1 - rank} called all_reduce\(float32, SUM, {2 - rank} elements\)"):
        dist.all_reduce(torch.ones(1 + rank, device="npu"))
        torch.npu.synchronize()


def test_the_driver_does_the_collectives_that_it_has(tmp_path):
    find = Runfiles.Create().Rlocation
    driver = find("npukit/distributed/tests/libcollectives_driver.so")
    host = find("npukit/core/_npukit/lib/libnpukit_host.so")
    ranks.run(through_the_driver, 2, NPUKIT_DRIVER=driver, HOST_DRIVER=host, FOLDER=tmp_path)
    assert os.listdir(tmp_path)


def bad_arguments(rank, size):
    x = torch.ones(4, device="npu")
    for error, message, call in [
        (TypeError, "cannot reduce float32 by BAND", lambda: dist.all_reduce(x, Op.BAND)),
        (TypeError, "cannot reduce bool by AVG", lambda: dist.all_reduce(x.bool(), Op.AVG)),
        (ValueError, "needs 2 times 4 elements, but got 4", lambda: all_gather_single(x.clone(), x)),
        (TypeError, "in one dtype", lambda: reduce_scatter_single(x[:2].long(), x)),
        (ValueError, "for each of 2 ranks, but got 1", lambda: dist.all_gather([x.clone()], x)),
        (ValueError, "cannot split", lambda: dist.all_to_all_single(x.clone(), x, [1, 1], [2, 2])),
        (ValueError, "on one device", lambda: all_gather_single(torch.ones(8), x)),
        (ValueError, "no rank 5", lambda: dist.broadcast(x, 5)),
        (ValueError, "needs its `src`", lambda: dist.recv(x)),
    ]:
        with pytest.raises(error, match=message):
            call()
    dist.all_reduce(x)
    assert x.tolist() == [2] * 4


def test_a_bad_argument_is_named_and_the_group_goes_on():
    ranks.run(bad_arguments, 2)
