"""Where npu lowers an op in its own way. Each gives None to leave the op to Inductor."""

from collections.abc import Callable
from typing import Any

import torch
from torch._inductor import ir, lowering
from torch._inductor.virtualized import V
from torch._ops import OpOverload

from npukit import _torch_compat
from npukit.inductor import _epilogues, _policy

aten = torch.ops.aten


def _device_put(x: Any, device: torch.device, non_blocking: bool = False) -> Any:
    """A CPU scalar needs no copy: a launch takes it as an argument."""
    if device.type != "npu" or x.get_device().type != "cpu" or x.get_size() or not _policy.fuses():
        return None
    return ir.Pointwise.create(
        device=lowering.decode_device(device), dtype=x.get_dtype(), inner_fn=x.make_loader(), ranges=[]
    )


def _cat(inputs: Any, dim: int = 0) -> Any:
    """Each part is computed straight into its place, with no mask."""
    alike = len({(x.get_device(), x.get_dtype(), len(x.get_size())) for x in inputs}) == 1 < len(inputs)
    if not alike or inputs[0].get_device().type != "npu" or _policy.is_small(sum(x.get_numel() for x in inputs)):
        return None
    return ir.TensorBox(ir.ConcatKernel.create(inputs, dim % len(inputs[0].get_size())))


def _any(x: Any, dim: Any = None, keepdim: bool = False) -> Any:
    """Eager mode reduces nothing for an empty list of dimensions, and Inductor would reduce everything."""
    is_ours = x.get_device().type == "npu" and dim is not None and len(dim) == 0
    return lowering.to_dtype(x, torch.bool, copy=True) if is_ours else None


def _wants_channels_last(x: Any) -> bool:
    if x.get_device().type != "npu" or len(x.get_size()) != 4:
        return False
    return bool(
        V.graph.layout_opt or (ir.is_storage_and_layout(x) and x.get_layout().is_stride_ordered(ir.NHWC_STRIDE_ORDER))
    )


def _declare_channels_last(result: Any) -> None:
    """Convolution keeps that layout on npu, though torch's meta function says otherwise for a plug-in's device."""
    buffer = result.data.data
    sizes = buffer.get_size()
    strides = ir.FlexibleLayout.stride_ordered(sizes, ir.NHWC_STRIDE_ORDER)
    buffer.layout = ir.FixedLayout(buffer.get_device(), buffer.get_dtype(), sizes, strides)


def _convolution(x: Any, *rest: Any) -> Any:
    if not _wants_channels_last(x):
        return None
    result = lowering.fallback_handler(aten.convolution.default, False)(ir.ExternKernel.require_channels_last(x), *rest)
    _declare_channels_last(result)
    return result


def _convolution_with_epilogue(x: Any, weight: Any, bias: Any, scale: Any, addend: Any, *rest: Any) -> Any:
    channels_last = _wants_channels_last(x)
    arrange = ir.ExternKernel.require_channels_last if channels_last else ir.ExternKernel.require_contiguous
    call = lowering.fallback_handler(_epilogues.CONVOLUTION, False)
    return call(arrange(x), weight, bias, scale, None if addend is None else arrange(addend), *rest[:-1], channels_last)


def _convolution_backward(grad: Any, x: Any, *rest: Any) -> Any:
    if not _wants_channels_last(x):
        return None
    call = lowering.fallback_handler(aten.convolution_backward.default, False)
    results = call(ir.ExternKernel.require_channels_last(grad), ir.ExternKernel.require_channels_last(x), *rest)
    for result in results[:2]:
        if result is not None:
            _declare_channels_last(result)
    return results


LOWERINGS: dict[OpOverload, Callable[..., Any]] = {
    aten.convolution.default: _convolution,
    aten.convolution_backward.default: _convolution_backward,
    aten.any.dims: _any,
    aten.cat.default: _cat,
    torch.ops.prims.device_put.default: _device_put,
}


def install() -> None:
    """Puts these lowerings before Inductor's own."""
    lowering.register_lowering(_epilogues.CONVOLUTION, type_promotion_kind=None)(_convolution_with_epilogue)
    for op, lower in LOWERINGS.items():
        _torch_compat.prepend_lowering(op, lower)
