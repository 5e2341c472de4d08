"""Work that is small enough for the cost of each call to show."""

from typing import Any

from _npukit_bench.case import Workload
from _npukit_bench.models import Wrap

ELEMENTS = 16
ADDITIONS = 100_000
SMALL_OPS = 200
OPS_PER_LINK = 4  # Of the chain in `small_ops`.
CALLS = 200
ACTIVATION_SHAPE = (512, 768)
RMS_EPSILON = 1e-6


def add(device: str, _: str) -> Workload:
    """Additions of two tiny tensors."""
    import torch

    a, b = torch.arange(2.0 * ELEMENTS).to(device).chunk(2)

    def run(_: None) -> Any:
        for _step in range(ADDITIONS):
            total = a + b
        return total

    return Workload(run, steps=ADDITIONS)


def small_ops(device: str, _: str, replays: bool) -> Workload:
    """A chain of pointwise ops on a tiny tensor, run eagerly or replayed from a captured graph."""
    import torch

    x = torch.linspace(0, 1, ELEMENTS).to(device)

    def chain() -> Any:
        y = x
        for _step in range(SMALL_OPS // OPS_PER_LINK):
            y = (y * x + x).tanh().neg()
        return y

    def run_eagerly(_: None) -> Any:
        results = [chain() for _call in range(CALLS)]
        return results[-1]

    if not replays:
        return Workload(run_eagerly, steps=CALLS)
    npu = torch.get_device_module(device)
    captured = npu.NPUGraph()
    with npu.graph(captured):
        result = chain()

    def replay(_: None) -> Any:
        for _call in range(CALLS):
            captured.replay()
        return result

    return Workload(replay, steps=CALLS)


def graph(device: str, _: str, wrap: Wrap, calls: int = CALLS) -> Workload:
    """A residual, an RMS norm and a gate, on 1.5 MB."""
    import torch

    def function(x: Any, residual: Any, gate: Any, weight: Any) -> Any:
        x = x + residual
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + RMS_EPSILON) * weight * gate * gate.sigmoid()

    shapes = [ACTIVATION_SHAPE, ACTIVATION_SHAPE, ACTIVATION_SHAPE, ACTIVATION_SHAPE[1:]]
    inputs = [torch.randn(shape).to(device) for shape in shapes]
    call = wrap(function, inputs)

    def run(_: None) -> Any:
        for _step in range(calls):
            output = call(*inputs)
        return output[-1]

    return Workload(run, steps=calls)
