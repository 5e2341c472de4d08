"""Autocast for torchvision's ops. It registers its own rules only for CUDA, the CPU and XPU."""

import functools
from typing import Any

import torch

from npukit.amp.autocast_mode import _cast, _run_in_float32

FLOAT32_OPS = ("deform_conv2d", "nms", "ps_roi_align", "ps_roi_pool", "roi_align", "roi_pool")

_library = torch.library.Library("torchvision", "IMPL")


def _run(name: str, first: torch.Tensor, *rest: Any) -> Any:
    """Its results return to the dtype of its first argument."""
    results = _run_in_float32(getattr(torch.ops.torchvision, name), first, *rest)
    return _cast(results, first.dtype)


def register() -> None:
    """Torchvision may still be loading, so the ops are named and not looked up."""
    for name in FLOAT32_OPS:
        _library.impl(name, functools.partial(_run, name), "AutocastPrivateUse1")
