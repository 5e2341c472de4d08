"""Batch norms. The original's other modules, for detection and quantisation, raise when they are made."""

from typing import Any

from torch import nn

from npukit.distributed import FastSyncBatchNorm
from torch_npu._settings import lacking

__all__ = ["FastBatchNorm1d", "FastBatchNorm2d", "FastBatchNorm3d", "FastSyncBatchNorm"]


class _CountsInInt32(nn.modules.batchnorm._BatchNorm):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.num_batches_tracked is not None:
            self.num_batches_tracked = self.num_batches_tracked.int()


class FastBatchNorm1d(_CountsInInt32, nn.BatchNorm1d):
    """`torch.nn.BatchNorm1d` with an int32 `num_batches_tracked`. Here it runs the same kernels."""


class FastBatchNorm2d(_CountsInInt32, nn.BatchNorm2d):
    """`torch.nn.BatchNorm2d` with an int32 `num_batches_tracked`. Here it runs the same kernels."""


class FastBatchNorm3d(_CountsInInt32, nn.BatchNorm3d):
    """`torch.nn.BatchNorm3d` with an int32 `num_batches_tracked`. Here it runs the same kernels."""


def __getattr__(name: str) -> Any:
    if not name[0].isupper():
        raise AttributeError(f"module 'torch_npu.contrib.module' has no attribute '{name}'")
    return lacking(f"torch_npu.contrib.module.{name}")
