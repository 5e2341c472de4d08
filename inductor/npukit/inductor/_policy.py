"""Which ops run as their eager kernels, and are neither decomposed nor made into loops."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._inductor import decomposition
from torch._inductor.codegen.common import pointwise_overrides_data
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves

from _npukit import runtime
from npukit.inductor import _options

# Inductor's loops for these use functions that programs lack.
WITHOUT_INSTRUCTION = {data.name for data in pointwise_overrides_data.values()} - {"fma", "mul_rn"}
WITHOUT_INSTRUCTION |= {name.removeprefix("special_") for name in WITHOUT_INSTRUCTION}
WITHOUT_INSTRUCTION |= {"erfinv", "nextafter", "frexp"}

# Their loops would divide and gather for each element, where the eager kernels move whole rows.
WINDOWS = ("pool2d", "pool3d", "upsample_")

# In halves, these have to sum in float32.
ACCUMULATING = {"index_put", "_unsafe_index_put", "index_add", "scatter_add", "scatter_reduce"}


def tensors_in(*trees: Any) -> Iterator[torch.Tensor]:
    return (leaf for leaf in tree_leaves(trees) if isinstance(leaf, torch.Tensor))


@functools.cache
def capabilities() -> tuple[bool, frozenset[torch.dtype]]:
    """Whether the driver runs programs, and in which dtypes."""
    names = set.intersection(*(set(runtime.describe_device(i)["dtypes"]) for i in range(runtime.device_count())))
    return runtime.describe_driver()["programs"], frozenset(getattr(torch, name) for name in names)


def fuses() -> bool:
    return not _options.is_native() and capabilities()[0]


def runs_whole(op: OpOverload, tensors: list[torch.Tensor]) -> bool:
    """For an op on these tensors, of which some are on npu."""
    name = op.overloadpacket.__name__
    if not fuses() or name in _options.kept_whole():
        return True
    if name in WITHOUT_INSTRUCTION or any(part in name for part in WINDOWS):
        return True
    if name in ACCUMULATING and tensors[0].dtype in (torch.float16, torch.bfloat16):
        return True
    return any(tensor.device.type == "npu" and tensor.dtype not in capabilities()[1] for tensor in tensors)


def _unless_whole(op: Any, decompose: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(decompose)
    def choose(*args: Any, **kwargs: Any) -> Any:
        tensors = list(tensors_in(args, kwargs))
        if any(tensor.device.type == "npu" for tensor in tensors) and runs_whole(op, tensors):
            return NotImplemented
        return decompose(*args, **kwargs)

    return choose


def _can_stay(op: Any) -> bool:
    """Whether a traced graph may hold it: the rest of Inductor knows neither other views nor composites."""
    if not isinstance(op, OpOverload) or op.namespace != "aten" or op.is_view or op._schema.is_mutable:
        return False
    return not op._can_decompose() and not op.name().startswith(("aten::empty", "aten::new_empty", "aten::sym_"))


def install() -> None:
    """Inductor has one table of decompositions for all devices, so each entry asks where its tensors are."""
    for table in (decomposition.decompositions, decomposition.extra_random_decomps):
        table.update({op: _unless_whole(op, function) for op, function in table.items() if _can_stay(op)})
    decomposition.fast_random_decomps.cache_clear()
