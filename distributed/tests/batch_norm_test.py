"""Both synchronised batch norms, against one batch norm on the whole batch."""

import copy
import itertools

import pytest
import torch
import torch.distributed as dist
from torch import nn

from distributed.tests import ranks
from npukit.distributed import FastSyncBatchNorm


def calls():
    return dist.group.WORLD._get_backend(torch.device("npu"))._get_sequence_number_for_group()


def against_the_whole_batch(rank, size):
    for kind, counts, options, shape in itertools.product(
        (nn.SyncBatchNorm, FastSyncBatchNorm),
        ([3, 3, 3], [5, 0, 1]),
        ({}, {"affine": False, "momentum": None}, {"track_running_stats": False}),
        ((4,), (4, 3, 5)),
    ):
        torch.manual_seed(0)
        whole = (nn.BatchNorm2d if shape[1:] else nn.BatchNorm1d)(4, **options)
        for parameter in whole.parameters():
            nn.init.normal_(parameter)
        ours = kind.convert_sync_batchnorm(nn.Sequential(copy.deepcopy(whole))).to("npu")[0]
        assert type(ours) is kind
        for _ in range(2):
            x, seed = (torch.randn(sum(counts), *shape) * 2 + 5).requires_grad_(), torch.randn(sum(counts), *shape)
            part = x.detach().split(counts)[rank].to("npu")
            part = part.contiguous(memory_format=torch.channels_last if shape[1:] else torch.contiguous_format)
            before, out = calls(), ours(part.requires_grad_())
            out.backward(seed.split(counts)[rank].to("npu"))
            assert calls() - before == 2
            (expected := whole(x)).backward(seed)
            torch.testing.assert_close(out.cpu(), expected.split(counts)[rank], rtol=1e-4, atol=1e-4)
            if counts[rank]:
                torch.testing.assert_close(part.grad.cpu(), x.grad.split(counts)[rank], rtol=1e-4, atol=1e-4)
        for mine, theirs in zip(ours.parameters(), whole.parameters(), strict=True):
            dist.all_reduce(grad := torch.zeros_like(mine) if mine.grad is None else mine.grad)
            torch.testing.assert_close(grad.cpu(), theirs.grad, rtol=1e-4, atol=1e-4)
        torch.testing.assert_close(ours.state_dict(), whole.state_dict(), check_device=False, check_dtype=False)

    for kind in (nn.SyncBatchNorm, FastSyncBatchNorm):
        x = torch.randn(6, 4, device="npu", dtype=torch.bfloat16, requires_grad=True)
        (out := kind(4, device="npu")(x)).sum().backward()
        assert out.dtype == x.grad.dtype == torch.bfloat16

    norm = FastSyncBatchNorm(4, device="npu")
    norm(torch.empty(0, 4, device="npu"))
    assert norm.running_var.tolist() == [1] * 4
    torch.npu._sleep(2 * 10**9)
    (awake := torch.npu.Event()).record()
    norm(torch.ones(2, 4, device="npu", requires_grad=True)).sum().backward()
    assert not awake.query()

    with pytest.raises(ValueError, match="only on npu, but got a tensor on cpu"):
        FastSyncBatchNorm(4)(torch.ones(2, 4))
    assert FastSyncBatchNorm(4).eval()(torch.ones(2, 4)).shape == (2, 4)


def test_uneven_and_empty_batches():
    ranks.run(against_the_whole_batch, 3)


def test_with_no_group_it_is_a_plain_batch_norm_on_any_device():
    x = torch.randn(5, 3, 2)
    torch.testing.assert_close(FastSyncBatchNorm(3)(x), nn.BatchNorm1d(3)(x))
    assert FastSyncBatchNorm(3).num_batches_tracked.dtype == torch.int32
