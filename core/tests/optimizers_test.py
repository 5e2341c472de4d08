"""Optimizer steps."""

import pytest
import torch
from torch import nn

import npukit  # noqa: F401
from core.tests.support import assert_close

pytestmark = pytest.mark.usefixtures("seeded")


def test_adam_updates_a_transposed_parameter():
    """Catches in-place optimizer ops that lose their writes to a non-contiguous tensor."""
    start, grads = torch.randn(13, 7).t(), torch.randn(3, 7, 13)

    def train(device, foreach):
        weight = nn.Parameter(start.to(device, copy=True))
        assert not weight.is_contiguous()
        optimizer = torch.optim.Adam([weight], lr=0.1, foreach=foreach)
        for grad in grads:
            optimizer.zero_grad()
            (weight * grad.to(device)).sum().backward()
            optimizer.step()
        return weight

    for foreach in (False, True):
        assert_close(train("npu", foreach), train("cpu", False))


def test_a_fused_optimizer_skips_the_step_that_overflowed():
    weight = nn.Parameter(torch.ones(3, device="npu"))
    optimizer = torch.optim.Adam([weight], lr=0.25, fused=True)
    for overflowed, expected in [(1.0, 1.0), (0.0, 0.75)]:
        weight.grad = torch.full_like(weight, 2048)
        optimizer.grad_scale = torch.tensor(1024.0, device="npu")
        optimizer.found_inf = torch.tensor(overflowed, device="npu")
        optimizer.step()
        assert weight.tolist() == pytest.approx([expected] * 3)
    assert optimizer.state[weight]["exp_avg"].tolist() == pytest.approx([0.2] * 3)
