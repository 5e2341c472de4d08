"""Defines ops in the namespace `npu`."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.utils._pytree import tree_map_only

from npukit._quantization import npu_ops

F = TypeVar("F", bound=Callable[..., Any])

NAMES: set[str] = set(npu_ops.NAMES)  # Core defines those.
_library = torch.library.Library("npu", "DEF")
_AUTOCAST = torch._C.DispatchKeySet(torch._C._dispatch_key_parse("AutocastPrivateUse1"))


def _lowered(x: torch.Tensor) -> torch.Tensor:
    is_eligible = x.device.type == "npu" and x.is_floating_point() and x.dtype != torch.float64
    return x.to(torch.get_autocast_dtype("npu")) if is_eligible else x


def operator(schema: str, *aliases: str, multiplies: bool = False, overload: str = "") -> Callable[[F], F]:
    """Under autocast, an op that multiplies matrices gets its inputs in the lower precision. The others keep theirs."""

    def define(function: F) -> F:
        def under_autocast(*args: Any, **kwargs: Any) -> Any:
            with torch._C._ExcludeDispatchKeyGuard(_AUTOCAST):
                args, kwargs = tree_map_only(torch.Tensor, _lowered, (args, kwargs)) if multiplies else (args, kwargs)
                return function(*args, **kwargs)

        for name in (function.__name__, *aliases):
            _library.define((whole := f"{name}.{overload}".rstrip(".")) + schema)
            _library.impl(whole, function, "CompositeImplicitAutograd")
            _library.impl(whole, under_autocast, "AutocastPrivateUse1")
            getattr(torch.ops.npu, name).__doc__ = function.__doc__
            NAMES.add(name)
        return function

    return define


def refuse(op: str, **given: Any) -> None:
    """Raises for the first of these arguments that is neither None, False nor 0."""
    for name, value in given.items():
        if value is not None and (not isinstance(value, int) or value):
            raise NotImplementedError(f"npukit's {op} does not implement the argument {name}.")
