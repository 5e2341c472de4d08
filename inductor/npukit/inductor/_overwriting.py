"""Inductor turns a scatter into a write to its operand, even if its source or a concatenation shares that memory."""

from typing import Any

import torch
from torch._inductor.fx_utils import get_node_storage
from torch.fx import Graph, Node
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten

SCATTERS = {aten.index_put, aten._unsafe_index_put}
SCATTERS |= {aten.slice_scatter, aten.select_scatter, aten.diagonal_scatter, aten.as_strided_scatter}
JOINING = {aten.cat, aten.constant_pad_nd}


def _packet(node: Node) -> Any:
    return getattr(node.target, "overloadpacket", None)


def _storages(arguments: Any) -> set[int | None]:
    return {get_node_storage(leaf) for leaf in tree_leaves(arguments) if isinstance(leaf, Node)}


def protect(graph: Graph) -> None:
    # The parts of a concatenation are computed in its memory, unless they are the graph's inputs.
    shared = _storages([(node, node.args) for node in graph.nodes if _packet(node) in JOINING])
    shared -= _storages(graph.find_nodes(op="placeholder"))
    for node in [node for node in graph.nodes if _packet(node) in SCATTERS]:
        operand, *others = node.args
        value, storage = operand.meta["val"], get_node_storage(operand)
        if value.device.type == "npu" and (storage in shared or storage in _storages(others)):
            with graph.inserting_before(node), value.fake_mode:
                copy = graph.call_function(aten.clone.default, (operand,))
                copy.meta["val"] = value.clone()
            node.update_arg(0, copy)
