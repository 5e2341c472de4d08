"""LSTM and GRU layers."""

import copy

import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import npukit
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


def run_packed(model, x, device):
    model = copy.deepcopy(model).to(device)
    x = x.to(device, copy=True).requires_grad_()
    out, last = model(nn.utils.rnn.pack_padded_sequence(x, [3, 9, 1, 9, 6, 2, 2, 8, 5, 7], enforce_sorted=False))
    results = [out.data, *tree_leaves(last)]
    loss = sum(result.sin().sum() for result in results)
    return *results, *torch.autograd.grad(loss, [x, *model.parameters()])


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU])
@pytest.mark.parametrize("bias", [False, True])
def test_packed_sequences(layer, bias):
    model = layer(3, 5, num_layers=2, bias=bias, bidirectional=True)
    x = torch.randn(9, 10, 3)
    for actual, expected in zip(run_packed(model, x, "npu"), run_packed(model, x, "cpu"), strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU])
def test_a_gradient_penalty_through_a_layer_that_is_used_twice(layer):
    model = layer(3, 5, dtype=torch.float64)
    x = torch.randn(6, 2, 3, dtype=torch.float64)

    def run(device):
        moved = copy.deepcopy(model).to(device)
        out, _ = moved(x.to(device), moved(x.to(device))[1])
        grads = torch.autograd.grad(out.square().sum(), list(moved.parameters()), create_graph=True)
        return *grads, *torch.autograd.grad(sum(grad.square().sum() for grad in grads), list(moved.parameters()))

    for actual, expected in zip(run("npu"), run("cpu"), strict=True):
        assert_close(actual, expected, tolerance=1e-10)


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU])
def test_a_step_takes_one_product_in_each_direction(layer):
    model = layer(3, 5, device="npu")

    def products(steps, mode):
        npukit.reset_counts()
        with mode():
            out, _ = model(torch.randn(steps, 2, 3, device="npu"))
        if out.requires_grad:
            out.sum().backward()
        return npukit.launch_counts()["matmul"]

    assert products(20, torch.inference_mode) - products(10, torch.inference_mode) == 10
    assert products(20, torch.enable_grad) - products(10, torch.enable_grad) == 20


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("projection", [0, 2])
def test_torch_func_and_projections_take_the_loop_of_torch(projection):
    models = {device: nn.LSTM(3, 5, proj_size=projection, device=device) for device in ("cpu", "npu")}
    state = {name: value.detach() for name, value in models["cpu"].named_parameters()}

    def loss(state, x):
        return torch.func.functional_call(models[x.device.type], state, x)[0].square().sum()

    check(lambda *arguments: (loss(*arguments), torch.func.grad(loss)(*arguments)), state, torch.randn(6, 2, 3))


def test_a_frozen_layer_gives_an_ordinary_tensor():
    model, x = nn.GRU(5, 7, device="npu"), torch.randn(4, 3, 5, device="npu")
    with torch.no_grad():
        out = model(x)[0]
    with torch.inference_mode(), torch.enable_grad():
        assert_close(model(x)[0], out.cpu())
    shift = torch.ones(7, device="npu", requires_grad=True)
    out += shift
    out.sum().backward()
    assert shift.grad.tolist() == [12] * 7


def test_a_checkpoint_recomputes_a_layer_under_a_mode():
    model, x = nn.LSTM(5, 7, device="npu"), torch.randn(4, 3, 5, device="npu", requires_grad=True)
    out = checkpoint(lambda x: model(x)[0], x, use_reentrant=False)
    with FlopCounterMode(display=False):
        out.sum().backward()
    assert_close(x.grad, torch.autograd.grad(model(x)[0].sum(), x)[0].cpu())
