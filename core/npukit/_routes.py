"""Finds how each op runs on the current driver."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from _npukit import named_kernels, runtime
from npukit._decompositions.registry import NAMES

ROUTES = NAMED, PROGRAM, MEMORY, DECOMPOSITION, FALLBACK = (
    "named kernel",
    "program",
    "view or copy",
    "decomposition",
    "fallback",
)

MEMORY_OPS = """
    _has_compatible_shallow_copy_type _local_scalar_dense _reshape_alias _efficientzerotensor _fused_sdp_choice
    as_strided copy_ empty empty_strided is_set_to record_stream resize_ set_ unfold view view_as_complex view_as_real
"""


def _driver_has(kernel: str, example: Callable[[Any, Any], Any]) -> bool:
    before = runtime.launch_counts().get(kernel, 0)
    example(F, torch.ones(2, 2, 2, 2).to("npu").requires_grad_())
    return runtime.launch_counts().get(kernel, 0) > before


def find() -> dict[str, str]:
    """For every ATen op that needs a kernel of the backend's, by name. Overloads that differ are listed apart."""
    driver = runtime.describe_driver()
    named = set()
    if driver["tier"] == 2 and driver["programs"]:
        named = {op for kernel, ops, example in named_kernels.CALLERS if _driver_has(kernel, example) for op in ops}
    overloads: dict[str, dict[str, str]] = defaultdict(dict)
    for qualified in sorted(torch._C._dispatch_get_all_op_names()):
        name = qualified.removeprefix("aten::")
        packet = name.partition(".")[0]

        def has(key: str, qualified: str = qualified) -> bool:
            return torch._C._dispatch_has_kernel_for_dispatch_key(qualified, key)

        if name == qualified:
            continue
        if not has("PrivateUse1"):
            composites = ("ExplicitAutograd", "ExplicitAutogradNonFunctional", "ImplicitAutograd")
            if has("CPU") and not any(has(f"Composite{kind}") for kind in composites):
                overloads[packet][name] = FALLBACK
        elif packet in MEMORY_OPS.split():
            overloads[packet][name] = MEMORY
        elif name in NAMES:
            overloads[packet][name] = DECOMPOSITION
        else:
            overloads[packet][name] = NAMED if packet in named else PROGRAM if driver["programs"] else FALLBACK
    routes: dict[str, str] = {}
    for packet, found in overloads.items():
        routes |= found if len(set(found.values())) > 1 else {packet: next(iter(found.values()))}
    return routes
