"""The benchmark's networks, at tiny sizes, train on any driver as they do on the CPU. They need torch alone."""

import itertools

import pytest
import torch
import torch.nn.functional as F

import npukit
from _npukit_bench.gpu import models
from _npukit_bench.gpu.image_networks import ConvNext, ResNet
from _npukit_bench.gpu.scales import TINY
from _npukit_bench.gpu.text_networks import Bert, Llama

STEPS = 5
PROBLEMS = {
    "llama": (Llama, TINY.llama, models.tokens),
    "bert": (Bert, TINY.bert, models.padded_tokens),
    "resnet": (ResNet, TINY.resnet, models.images),
    "convnext": (ConvNext, TINY.convnext, models.images),
}
MODES = {"eager": None, "compiled": "default", "replayed": "reduce-overhead"}
LOSS_TOLERANCES = {"float32": 1e-3, "bfloat16": 0.05, "float16": 0.05}
# For the norm of the first gradient's error. Even in float32, rounding may flip one of a ResNet's ReLUs.
GRADIENT_TOLERANCES = dict.fromkeys(PROBLEMS, 1e-3) | {"resnet": 0.02}
MOST_TIMES_THE_CPUS_ERROR = 3  # Under autocast.
WAYS = [*itertools.product(["eager"], LOSS_TOLERANCES), ("compiled", "float32"), ("replayed", "bfloat16")]
SMOKE = ("llama", "eager", "bfloat16")
CASES = [(name, *way) for name in PROBLEMS for way in WAYS]


def train(name, device, mode=None, dtype=torch.float32):
    """The losses of some steps of SGD, and the first step's gradient."""
    kind, shape, draw = PROBLEMS[name]
    model = models.network(kind, shape, device)
    batch = draw(shape, device)
    call = torch.compile(model, mode=mode) if mode else model
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    scaler = torch.amp.GradScaler(device, init_scale=256.0, enabled=dtype == torch.float16)
    losses = []
    gradients = []
    for _ in range(STEPS):
        with torch.autocast(device, dtype if dtype != torch.float32 else None, enabled=dtype != torch.float32):
            logits = call(batch).flatten(end_dim=-2)
            loss = F.cross_entropy(logits, torch.arange(len(logits), device=device) % logits.size(1))
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        gradients.append(torch.cat([parameter.grad.flatten() for parameter in model.parameters()]).cpu())
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses, gradients[0]


@pytest.mark.parametrize(
    ("name", "way", "dtype"), [pytest.param(*case, marks=[pytest.mark.smoke] * (case == SMOKE)) for case in CASES]
)
def test_training_follows_the_cpu(name, way, dtype, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    expected_losses, expected_gradient = train(name, "cpu")
    _, rounded_gradient = train(name, "cpu", dtype=getattr(torch, dtype))
    slack = MOST_TIMES_THE_CPUS_ERROR * torch.dist(rounded_gradient, expected_gradient)
    torch.compiler.reset()
    npukit.reset_counts()
    losses, gradient = train(name, "npu", MODES[way], getattr(torch, dtype))

    assert losses == pytest.approx(expected_losses, rel=LOSS_TOLERANCES[dtype])
    assert losses[-1] < losses[0]
    assert torch.dist(gradient, expected_gradient) < GRADIENT_TOLERANCES[name] * expected_gradient.norm() + slack
    launches = npukit.launch_counts()
    assert "matmul" in launches
    assert any(kernel.startswith("fused_") for kernel in launches) == (way != "eager")
    assert npukit.fallback_counts() == {}
