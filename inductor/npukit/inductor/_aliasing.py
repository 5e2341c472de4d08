"""Orders a write against the uses of the same memory under other names.

Inductor follows a write by the name of the buffer that it changes. The result of an eager kernel has a name of its
own, even if it is a view, as every view of a complex tensor is. So nothing would tell a reader of the base to wait.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch._inductor import ir
from torch._inductor.graph import GraphLowering
from torch._inductor.lowering import inplace_foreach_ops
from torch._inductor.virtualized import V
from torch._library.utils import zip_schema
from torch._ops import OpOverload
from torch.fx import Node
from torch.utils._ordered_set import OrderedSet
from torch.utils._pytree import tree_leaves

from npukit import _torch_compat

aten = torch.ops.aten

# Their schemas do not say that they are views.
UNDECLARED_VIEWS = {aten._unsafe_view.default, aten.unsafe_split.Tensor, aten.unsafe_split_with_sizes.default}

# For each graph, and each name of memory that has several, the one list of all of them.
_names: WeakKeyDictionary[GraphLowering, dict[str, list[str]]] = WeakKeyDictionary()


class _Version(ir.MutationOutput):
    """What a name stands for after a barrier. As an alias, it keeps the memory from being reused while it is read."""

    def get_inputs_that_alias_output(self) -> Sequence[str]:
        return self.mutation_names


class _Barrier(ir.NopKernel):
    """Emits no code, but counts as a write to each buffer. So it follows their earlier uses, and precedes the rest."""

    def __init__(self, names: list[str]) -> None:
        buffers: list[Any] = [V.graph.get_buffer(name) for name in names]
        layout = ir.NoneLayout(device=buffers[0].get_device())
        super().__init__(name=None, layout=layout, inputs=[])
        self.versions = [_Version(layout, buffer, self) for buffer in buffers]
        self.name = V.graph.register_buffer(self)
        V.graph.register_operation(self)

    def get_outputs(self) -> list[ir.Buffer]:
        return [self, *self.versions]

    def should_allocate(self) -> bool:
        return False


def _written_names(graph: GraphLowering, node: Node) -> Iterator[str]:
    if not isinstance(node.target, OpOverload) or not node.target._schema.is_mutable:
        return
    for parameter, argument in zip_schema(node.target._schema, *graph.fetch_args_kwargs_from_env(node)):
        if parameter.alias_info and parameter.alias_info.is_write:
            # A value that is not in memory yet has no name, and no reader.
            yield from filter(None, map(ir.try_get_name, tree_leaves(argument)))


def _record_aliases(names: dict[str, list[str]], result: ir.Buffer) -> None:
    kernel = _torch_compat.eager_kernel_of(result)
    if kernel is None:
        return
    if kernel.get_mutation_names() or kernel.op_overload in UNDECLARED_VIEWS:
        kernel.alias_names = [kernel.input_name(0)]  # Or Inductor would reuse the operand while the result is alive.
    for source in kernel.get_inputs_that_alias_output()[:1]:
        shared = names.setdefault(source, [source])
        shared.append(result.get_name())
        names[result.get_name()] = shared


def install() -> None:
    """Inductor calls no lowering for an op on complex tensors, so there is no narrower hook."""
    theirs = GraphLowering.run_node

    def place_barriers(graph: GraphLowering, node: Node, groups: list[list[str]]) -> None:
        with ir.IRNode.current_origins(OrderedSet([node])), _torch_compat.on_stream_of(graph, node):
            for group in groups:
                _Barrier(group)

    @functools.wraps(theirs)
    def run_node(graph: GraphLowering, node: Node) -> object:
        if "npu" not in graph.device_types:
            return theirs(graph, node)
        names = _names.setdefault(graph, {})
        written = list(_written_names(graph, node))
        for name in written:
            graph.mark_buffer_mutated(name)  # Computes its pending readers. An eager kernel would not.
        groups = [names[name] for name in written if name in names]
        place_barriers(graph, node, groups)
        first_new = len(graph.buffers)
        result = theirs(graph, node)
        place_barriers(graph, node, groups)
        for buffer in graph.buffers[first_new:]:
            _record_aliases(names, buffer)
        if result is None and node.target in inplace_foreach_ops:  # The graph expects a list of their eager kernels.
            return graph.fetch_args_kwargs_from_env(node)[0][0]
        return result

    GraphLowering.run_node = run_node  # type: ignore[method-assign, assignment]
