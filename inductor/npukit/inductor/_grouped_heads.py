"""Gives attention the key heads that a model has repeated for it, so that no token copies the whole cache."""

from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

aten = torch.ops.aten

ATTENTION = aten._scaled_dot_product_fused_attention_overrideable.default
# From the repeated heads back to their source, as transformers' repeat_kv and repeat_interleave are traced.
STEPS = (
    (aten.view.default, aten.reshape.default, aten._unsafe_view.default),
    (aten.clone.default,),
    (aten.expand.default,),
    (aten.unsqueeze.default,),
)


def _unrepeated(repeated: Node) -> Node | None:
    """The heads of which each is there several times in a row, if that is what the node is."""
    chain: list[Any] = [repeated]
    for targets in STEPS:
        if chain[-1].target not in targets:
            return None
        chain.append(chain[-1].args[0])
    _, _, expanded, unsqueezed, source = chain
    if source.meta["val"].dim() != 4 or expanded.meta["val"].dim() != 5 or unsqueezed.args[1] not in (2, -3):
        return None
    batch, heads, length, features = source.meta["val"].shape
    times = expanded.meta["val"].size(2)
    sizes = (*expanded.meta["val"].shape, *repeated.meta["val"].shape)
    expected = (batch, heads, times, length, features, batch, heads * times, length, features)
    return source if statically_known_true(sym_eq(sizes, expected)) else None


def share(graph: Graph) -> None:
    """Dropout's mask may depend on the sizes, so attention with dropout is left as it is."""
    for node in graph.find_nodes(op="call_function", target=ATTENTION):
        has_dropout = any(node.args[4:5]) or node.kwargs.get("dropout_p")
        if has_dropout or node.args[0].meta["val"].device.type != "npu":
            continue
        key, value = map(_unrepeated, node.args[1:3])
        if key and value and statically_known_true(key.meta["val"].size(1) == value.meta["val"].size(1)):
            node.args = (node.args[0], key, value, *node.args[3:])
