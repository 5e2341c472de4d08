"""Memory and the caches of programs and plans stay bounded while shapes keep changing."""

import ctypes
import gc
import os
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import npukit  # noqa: F401
from _npukit import runtime

pytestmark = pytest.mark.usefixtures("seeded")


def resident_mib():
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)  # Or else heap that earlier tests freed would hide growth.
    with open("/proc/self/statm") as statm:
        return int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def test_memory_and_caches_stay_flat_while_shapes_change():
    model = nn.Sequential(nn.Linear(32, 96), nn.LayerNorm(96), nn.GELU(), nn.Linear(96, 8)).to("npu")
    optimizer = torch.optim.AdamW(model.parameters())

    def steps(count):
        for rows in torch.randint(1, 3000, (count,)).tolist():
            optimizer.zero_grad()
            model(torch.randn(rows, 32, device="npu")).square().mean().backward()
            optimizer.step()
        return torch.npu.memory_reserved(), runtime.cached_programs(0), runtime.cached_plans(0)

    assert steps(400) == steps(1000)


def test_memory_is_bounded_when_shapes_keep_changing():
    """Catches a cache with an entry for every shape ever seen."""
    shapes = [(rows, inner) for rows in range(1, 71) for inner in range(1, 51)]
    random.Random(0).shuffle(shapes)

    def run(some_shapes):
        for rows, inner in some_shapes:
            out = F.linear(torch.ones(rows, inner, device="npu"), torch.ones(8, inner, device="npu"))
            assert out.relu().sum().item() == rows * inner * 8
        return resident_mib()

    warm = run(shapes[:1500])  # enough to fill a bounded cache
    assert run(shapes[1500:]) - warm < 40
