"""Autocast regions, and autograd functions that know of them."""

import copy
import functools
from collections.abc import Callable
from typing import Any

import torch

from npukit._npu.autocast import get_amp_supported_dtype

__all__ = ["autocast", "custom_bwd", "custom_fwd"]


class autocast(torch.amp.autocast):  # noqa: N801
    """`torch.autocast("npu")`: a context manager or decorator that runs suitable ops in `dtype`.

    Each op has the same policy as on CUDA. `cache_enabled` reuses the cast copies of weights within the region. Like
    CUDA's, it raises for bfloat16 on a device that lacks it.
    """

    def __new__(cls, enabled: bool = True, dtype: torch.dtype = torch.float16, cache_enabled: bool = True) -> Any:
        if torch.compiler.is_dynamo_compiling():  # Dynamo knows torch's own class, and no subclass.
            return torch.autocast("npu", dtype, enabled, cache_enabled)
        return super().__new__(cls)

    def __init__(self, enabled: bool = True, dtype: torch.dtype = torch.float16, cache_enabled: bool = True) -> None:
        if enabled and dtype == torch.bfloat16 and (supported := get_amp_supported_dtype()) and dtype not in supported:
            raise RuntimeError("Current npu Device does not support bfloat16. Please switch dtype to float16.")
        super().__init__("npu", dtype, enabled, cache_enabled)


def _cast(value: Any, dtype: torch.dtype) -> Any:
    """Unlike torch's, this keeps the types of containers, and passes on the very objects that need no change."""
    if isinstance(value, torch.Tensor):
        eligible = value.device.type == "npu" and value.is_floating_point() and value.dtype != torch.float64
        return value.to(dtype) if eligible else value
    if not isinstance(value, list | tuple | dict):
        return value
    before = list(value.values() if isinstance(value, dict) else value)
    after = [_cast(item, dtype) for item in before]
    if all(new is old for new, old in zip(after, before, strict=True)):
        return value
    if isinstance(value, tuple):
        return getattr(value, "_make", type(value))(after)
    result = copy.copy(value)
    for key, item in zip(value if isinstance(value, dict) else range(len(value)), after, strict=True):
        result[key] = item
    return result


def _run_in_float32(op: Callable[..., Any], *args: Any) -> Any:
    with torch.autocast("npu", enabled=False):
        return op(*_cast(args, torch.float32))


def custom_fwd(fwd: Callable[..., Any] | None = None, *, cast_inputs: torch.dtype | None = None) -> Any:
    """Decorates the `forward` of an autograd function, so that `custom_bwd` can restore its autocast state.

    With `cast_inputs`, a call in an autocast region gets its floating-point npu tensors in that dtype, those in lists,
    tuples and dicts too, and runs with autocast off. As everywhere in autocast, float64 is left as it is.
    """
    if fwd is None:
        return functools.partial(custom_fwd, cast_inputs=cast_inputs)

    @functools.wraps(fwd)
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        enabled = torch.is_autocast_enabled("npu")
        ctx._dtype = torch.get_autocast_dtype("npu")
        ctx._fwd_used_autocast = enabled and cast_inputs is None
        if not enabled or cast_inputs is None:
            return fwd(ctx, *args, **kwargs)
        with torch.autocast("npu", enabled=False):
            return fwd(ctx, *_cast(args, cast_inputs), **_cast(kwargs, cast_inputs))

    return forward


def custom_bwd(bwd: Callable[..., Any]) -> Any:
    """Decorates `backward`, which then runs under the autocast state and dtype that `forward` had."""
    return torch.amp.custom_bwd(bwd, device_type="npu")
