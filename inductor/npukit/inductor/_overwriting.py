"""Keeps a write from reaching a value that is still needed.

In a traced graph, each value has memory of its own. Inductor drops copies, computes the parts of a concatenation in its
memory, and then turns scatters and mutating custom ops into writes to their operands, without asking who shares those.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch._higher_order_ops.auto_functionalize import get_mutable_args
from torch._inductor.fx_passes.reinplace import inplaceable_foreach_ops, inplaceable_ops
from torch._inductor.fx_utils import get_node_storage
from torch._prims_common import is_contiguous_or_false
from torch.fx import Graph, Node
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

aten, higher_order = torch.ops.aten, torch.ops.higher_order

SCATTERS = {aten.index_put, aten._unsafe_index_put}
SCATTERS |= {aten.slice_scatter, aten.select_scatter, aten.diagonal_scatter, aten.as_strided_scatter}
JOINING = {aten.cat, aten.constant_pad_nd}
REINTERPRETING = {aten.view, aten.reshape}  # The first includes `view(dtype)`.

Storages = set[int | None]


def _packet(node: Node) -> Any:
    return getattr(node.target, "overloadpacket", None)


def _nodes_in(arguments: Any) -> list[Node]:
    return [leaf for leaf in tree_leaves(arguments) if isinstance(leaf, Node)]


def _storages(arguments: Any) -> Storages:
    """Of the npu tensors among them."""
    tensors = [node for node in _nodes_in(arguments) if isinstance(node.meta.get("val"), torch.Tensor)]
    return {get_node_storage(node) for node in tensors if node.meta["val"].device.type == "npu"} - {None}


def _copies(arguments: Any, storages: Storages, before: Node) -> Any:
    """The arguments, with a copy in place of each one that lies in those storages."""

    def copy_if_shared(source: Node) -> Node:
        if not _storages(source) & storages:
            return source
        value = source.meta["val"]
        with before.graph.inserting_before(before), value.fake_mode:
            copy = before.graph.call_function(aten.clone.default, (source,))
            copy.meta["val"] = value.clone()
        return copy

    return map_arg(arguments, copy_if_shared)


def _mutated_keywords(node: Node) -> Iterable[str]:
    """Of a node that stands for a mutating custom op."""
    if node.target is higher_order.auto_functionalized_v2:
        return {"_all_bases"} & node.kwargs.keys()
    if node.target is higher_order.auto_functionalized:
        op: Any = node.args[0]
        return get_mutable_args(op)[0]
    return ()


def _overwritten_by(node: Node) -> Storages:
    if _packet(node) in SCATTERS or node.target in inplaceable_ops:  # The latter has collectives.
        return _storages(node.args[0])
    return _storages([node.kwargs.get(keyword) for keyword in _mutated_keywords(node)])


def _separate_operands(node: Node) -> None:
    """A write must not change what it reads."""
    if _packet(node) in SCATTERS:
        operand, *others = node.args
        node.update_arg(0, _copies(operand, _storages(others), node))
    elif node.target in inplaceable_foreach_ops:
        operands, *others = node.args
        node.args = (operands, *_copies(others, _storages(operands), node))
    elif mutated := _mutated_keywords(node):
        overwritten = _overwritten_by(node)
        for keyword in [keyword for keyword in node.kwargs if keyword not in mutated]:
            node.update_kwarg(keyword, _copies(node.kwargs[keyword], overwritten, node))


def _separate_concatenations(graph: Graph, overwritten: Storages) -> None:
    """A write to a part must not reach the whole, nor one to the whole a part. Such a copy fuses with its source."""
    inputs = _storages(graph.find_nodes(op="placeholder"))  # They are copied anyway.
    for node in [node for node in graph.nodes if _packet(node) in JOINING]:
        shared = _storages(node.args[0]) if _storages(node) & overwritten else overwritten
        node.update_arg(0, _copies(node.args[0], shared - inputs, node))


def _keep_views_writable(graph: Graph, overwritten: Storages) -> None:
    """Unless its base is in memory, with eager mode's strides, such a view may become a copy and lose the write."""
    bases = _storages([node for node in graph.nodes if _packet(node) in REINTERPRETING]) & overwritten
    for node in graph.nodes:
        if found := _storages(node) & bases:
            node.meta["inductor_realize_to_strides"] = True
            bases -= found


def _avoid_complex_views_of_inputs(graph: Graph) -> None:
    """Inductor makes `view_as_complex` of a contiguous copy, so a scatter into that would not reach the input."""
    views = graph.find_nodes(op="call_function", target=aten.view_as_complex.default)
    copied = _storages([view for view in views if not is_contiguous_or_false(view.meta["val"])])
    inputs = _storages(graph.find_nodes(op="placeholder"))
    for node in [node for node in graph.nodes if _packet(node) in SCATTERS]:
        node.update_arg(0, _copies(node.args[0], copied & inputs, node))


def _separate_inputs(graph: Graph) -> None:
    """A graph ends with a `copy_` to each input that it changes. Each must read the old values, as a swap does."""
    updates = graph.find_nodes(op="call_function", target=aten.copy_.default)
    changed = _storages([update.args[0] for update in updates])
    for update in updates:
        target, source = update.args[:2]
        if isinstance(source, Node) and source is not target:
            update.update_arg(1, _copies(source, changed, max(updates[0], source.next)))


def protect(graph: Graph) -> None:
    """Rewrites the graph so that no in-place op overwrites memory that another value still needs."""
    for node in list(graph.nodes):
        _separate_operands(node)
    _avoid_complex_views_of_inputs(graph)
    overwritten: Storages = set().union(*map(_overwritten_by, graph.nodes))
    _separate_concatenations(graph, overwritten)
    _keep_views_writable(graph, overwritten)
    _separate_inputs(graph)
