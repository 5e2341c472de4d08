"""Work that is small enough for the cost of each call to show."""

from typing import Any

from _npukit_bench.case import Workload
from _npukit_bench.models import Wrap

ADDITIONS, SMALL_OPS, CALLS = 100_000, 200, 200


def add(device: str, _: str) -> Workload:
    import torch

    a, b = torch.arange(32.0).to(device).chunk(2)

    def run(_: None) -> Any:
        for _step in range(ADDITIONS):
            total = a + b
        return total

    return Workload(run, steps=ADDITIONS)


def small_ops(device: str, _: str, replays: bool) -> Workload:
    import torch

    x = torch.linspace(0, 1, 16).to(device)

    def chain() -> Any:
        y = x
        for _step in range(SMALL_OPS // 4):
            y = (y * x + x).tanh().neg()
        return y

    if not replays:
        return Workload(lambda _: [chain() for _ in range(CALLS)][-1], steps=CALLS)
    npu = torch.get_device_module(device)
    with npu.graph(graph := npu.NPUGraph()):
        result = chain()
    return Workload(lambda _: [graph.replay() or result for _ in range(CALLS)][-1], steps=CALLS)


def graph(device: str, _: str, wrap: Wrap, calls: int = CALLS) -> Workload:
    """A residual, an RMS norm and a gate, on 1.5 MB."""
    import torch

    def function(x: Any, residual: Any, gate: Any, weight: Any) -> Any:
        x = x + residual
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * weight * gate * gate.sigmoid()

    inputs = [torch.randn(shape).to(device) for shape in [(512, 768)] * 3 + [(768,)]]
    call = wrap(function, inputs)

    def run(_: None) -> Any:
        for _step in range(calls):
            output = call(*inputs)
        return output[-1]

    return Workload(run, steps=calls)
