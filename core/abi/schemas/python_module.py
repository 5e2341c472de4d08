"""Writes _npukit/named_kernels.py. The stub file of that name explains its contents."""

from collections.abc import Sequence

from core.abi.schemas.rows import Kernel


def source(kernels: Sequence[Kernel]) -> str:
    """The text of the module."""
    names = tuple(dict.fromkeys(kernel.name for kernel in kernels))
    lines = ['"""Generated from core/abi/schemas/table.py."""', "", f"NAMES = {names!r}", "CALLERS = ("]
    for kernel in kernels:
        if kernel.callers:
            ops = tuple(kernel.callers.ops.split())
            lines.append(f"    ({kernel.name!r}, {ops!r}, lambda F, x: {kernel.callers.example}),")
    return "\n".join([*lines, ")", ""])
