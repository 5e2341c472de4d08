"""LSTM and GRU layers."""

import copy

import pytest
import torch
from torch import nn

import npukit  # noqa: F401
from core.tests.support import assert_close, check

pytestmark = pytest.mark.usefixtures("seeded")


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU])
def test_recurrent_layers(layer):
    model = layer(3, 5, num_layers=2, bidirectional=True, batch_first=True)
    state = {name: value.detach().requires_grad_() for name, value in model.named_parameters()}
    x = torch.randn(2, 7, 3, requires_grad=True)
    check(lambda state, x: torch.func.functional_call(copy.deepcopy(model).to(x.device), state, x), state, x)


def test_stacked_bidirectional_lstm_and_its_gradients():
    """Catches recurrent layers that mix up directions, layers or batch_first."""
    model = nn.LSTM(3, 5, num_layers=2, bidirectional=True, batch_first=True)
    inputs = torch.randn(2, 7, 3), torch.randn(4, 2, 5), torch.randn(4, 2, 5)

    def run(device):
        lstm = copy.deepcopy(model).to(device)
        x, h, c = leaves = [t.to(device, copy=True).requires_grad_() for t in inputs]
        out, (last_h, last_c) = lstm(x, (h, c))
        loss = out.square().sum() + last_h[1].sum() + last_c[2].sum()
        return out, last_h, last_c, *torch.autograd.grad(loss, [*leaves, *lstm.parameters()])

    for actual, expected in zip(run("npu"), run("cpu"), strict=True):
        assert_close(actual, expected)
