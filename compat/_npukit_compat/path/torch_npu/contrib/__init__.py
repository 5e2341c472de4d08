"""Extras. Importing `transfer_to_npu` from here redirects CUDA code."""

from torch_npu.contrib import function, module
from torch_npu.contrib.module import FastBatchNorm1d, FastBatchNorm2d, FastBatchNorm3d, FastSyncBatchNorm

__all__ = ["FastBatchNorm1d", "FastBatchNorm2d", "FastBatchNorm3d", "FastSyncBatchNorm", "function", "module"]
