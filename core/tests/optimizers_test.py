"""Optimizer steps."""

import pytest
import torch
from torch import nn

import npukit  # noqa: F401
from core.tests.support import assert_close, check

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


@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.Adam])
def test_a_fused_optimizer_updates_aliased_parameters_once_for_each(kind):
    def step(device):
        first = torch.ones(5, device=device, requires_grad=True)
        parameters = [first, first.detach().requires_grad_()]
        for parameter in parameters:
            parameter.grad = torch.ones_like(parameter)
        kind(parameters, lr=0.25, fused=True).step()
        return first.tolist()

    assert step("cpu") == pytest.approx([0.5] * 5)
    assert step("npu") == pytest.approx([0.5] * 5)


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


@pytest.mark.parametrize("overflowed", [0.0, 1.0])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (torch.optim.Adam, {"amsgrad": True, "weight_decay": 0.1}),
        (torch.optim.AdamW, {"maximize": True}),
        (torch.optim.SGD, {}),
        (torch.optim.SGD, {"momentum": 0.9, "nesterov": True}),
    ],
)
def test_fused_optimizers_update_parameters_that_share_a_launch(kind, options, overflowed):
    """One is too large to share, one is empty, and one has a gradient in another layout."""
    shapes = [(3,), (), (17, 5), (1025, 1024), (0, 2), (40,), (3,), (5, 17), (1500,), (2, 2)]

    def train(*starts):
        device = starts[0].device
        parameters = [nn.Parameter(start.clone()) for start in starts]
        optimizer = kind(parameters, lr=0.1, fused=True, **options)
        for step in range(3):
            for parameter in parameters:
                parameter.grad = (parameter.detach() * 7 + step).sin() * 4
            if device.type == "npu":  # The CPU's kernels take every layout for the parameter's.
                parameters[2].grad = parameters[2].grad.t().contiguous().t()
            optimizer.grad_scale = torch.tensor(4.0, device=device)
            optimizer.found_inf = torch.tensor(overflowed * (step == 1), device=device)
            optimizer.step()
        return [parameter.detach() for parameter in parameters]

    check(train, *map(torch.randn, shapes), rtol=1e-4, atol=1e-4)
