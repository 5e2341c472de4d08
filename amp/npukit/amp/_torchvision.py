"""Autocast for torchvision's ops. It registers its own rules only for CUDA, the CPU and XPU."""

import functools
from typing import Any

import torch

from npukit.amp.autocast_mode import _cast

FLOAT32_OPS = ("deform_conv2d", "nms", "ps_roi_align", "ps_roi_pool", "roi_align", "roi_pool")

_library = torch.library.Library("torchvision", "IMPL")


def _run_in_float32(name: str, first: torch.Tensor, *rest: Any) -> Any:
    """Its results return to the dtype of its first argument."""
    op = getattr(torch.ops.torchvision, name)
    with torch.autocast("npu", enabled=False):
        results = op(*_cast((first, *rest), torch.float32))
        return _cast(results, first.dtype)


def register() -> None:
    """Torchvision may still be loading, so the ops are named and not looked up."""
    for name in FLOAT32_OPS:
        _library.impl(name, functools.partial(_run_in_float32, name), "AutocastPrivateUse1")
