"""Functions and modules whose forward and backward are each a graph."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree as pytree

from npukit._npu import devices, graphs, streams

__all__ = ["make_graphed_callables"]


class Graphed:
    """The graphs of one callable, and the tensors that they read and write."""

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...], allow_unused: bool) -> None:
        self.function, self.arguments, self.allow_unused = function, arguments, allow_unused
        self.samples: list[torch.Tensor] = pytree.tree_leaves(arguments)
        if not all(isinstance(sample, torch.Tensor) and sample.device.type == "npu" for sample in self.samples):
            raise TypeError("The sample arguments of a graphed callable must all be npu tensors.")
        self.inputs = [*self.samples, *(function.parameters() if isinstance(function, torch.nn.Module) else ())]
        self.forward, self.backward = graphs.NPUGraph(), graphs.NPUGraph()

    def gradients(self, outputs: list[torch.Tensor], seeds: list[torch.Tensor]) -> list[torch.Tensor | None]:
        pairs = [pair for pair in zip(outputs, seeds, strict=True) if pair[0].requires_grad]
        wanted = [tensor for tensor in self.inputs if tensor.requires_grad]
        found = iter(
            torch.autograd.grad(
                [y for y, _ in pairs], wanted, [seed for _, seed in pairs], allow_unused=self.allow_unused
            )
            if pairs
            else ()
        )
        return [next(found, None) if tensor.requires_grad else None for tensor in self.inputs]

    def warm_up(self) -> None:
        outputs = pytree.tree_leaves(self.function(*self.arguments))
        self.gradients(outputs, [torch.ones_like(output) for output in outputs])

    def capture_forward(self, pool: graphs.Pool) -> None:
        with graphs.graph(self.forward, pool):
            self.outputs, self.structure = pytree.tree_flatten(self.function(*self.arguments))

    def capture_backward(self, pool: graphs.Pool) -> None:
        self.seeds = [torch.empty_like(output) for output in self.outputs]
        with graphs.graph(self.backward, pool):
            self.results = self.gradients(self.outputs, self.seeds)
        self.differentiable = [output.requires_grad for output in self.outputs]
        self.outputs = [output.detach() for output in self.outputs]

    def __call__(self, *arguments: Any) -> Any:
        given = pytree.tree_leaves(arguments)
        if [(x.shape, x.dtype) for x in given] != [(x.shape, x.dtype) for x in self.samples]:
            raise ValueError("A graphed callable takes tensors of the same sizes and dtypes as its sample arguments.")
        return pytree.tree_unflatten(Replay.apply(self, *given, *self.inputs[len(given) :]), self.structure)


class Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, graphed: Graphed, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        for sample, given in zip(graphed.samples, inputs, strict=False):
            sample.copy_(given)
        graphed.forward.replay()
        ctx.graphed, outputs = graphed, tuple(output.detach() for output in graphed.outputs)
        ctx.mark_non_differentiable(*(y for y, flag in zip(outputs, graphed.differentiable, strict=True) if not flag))
        return outputs

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *seeds: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        for kept, seed in zip(ctx.graphed.seeds, seeds, strict=True):
            kept.copy_(seed)
        ctx.graphed.backward.replay()
        # These very tensors, which autograd therefore copies: it would make an alias of one a leaf's `grad`.
        return None, *ctx.graphed.results


def _installed(graphed: Graphed) -> Callable[..., Any]:
    if not isinstance(module := graphed.function, torch.nn.Module):
        return graphed
    plain, was_training = module.forward, module.training
    module.forward = lambda *arguments: (graphed if module.training == was_training else plain)(*arguments)
    return module


def make_graphed_callables(
    callables: Any,
    sample_args: Any,
    num_warmup_iters: int = 3,
    allow_unused_input: bool = False,
    pool: graphs.Pool | None = None,
) -> Any:
    """Captures the forward and the backward pass of functions or modules, and returns callables that replay them.

    Pass one callable and a tuple of sample arguments, or a tuple of callables and a tuple of such tuples. Call the
    results in that same order, with npu tensors of the samples' sizes and dtypes. Each call overwrites the outputs of
    the call before. A module is changed in place, and runs uncaptured while its `training` flag differs from the one at
    capture.

    Each callable first runs `num_warmup_iters` times. `allow_unused_input` permits inputs that get no gradient. `pool`
    is a memory pool to share, from `graph_pool_handle`. Under autocast, set `cache_enabled=False`.
    """
    if torch.is_autocast_enabled("npu") and torch.is_autocast_cache_enabled():
        raise RuntimeError("make_graphed_callables cannot use autocast's cache of weights. Set cache_enabled=False.")
    is_one = not isinstance(callables, tuple)
    pairs = [(callables, sample_args)] if is_one else zip(callables, sample_args, strict=True)
    everyone = [Graphed(function, arguments, allow_unused_input) for function, arguments in pairs]
    devices.synchronize()
    with streams.stream(graphs.capture_stream(devices.current_device())):
        for graphed in everyone * num_warmup_iters:
            graphed.warm_up()
    pool = pool or graphs.graph_pool_handle()
    for graphed in everyone:
        graphed.capture_forward(pool)
    for graphed in reversed(everyone):
        graphed.capture_backward(pool)
    results = tuple(map(_installed, everyone))
    return results[0] if is_one else results
