"""Distributed training on npu. The backend, `npuccl`, needs no import but that of npukit."""

from npukit.distributed._batch_norm import FastSyncBatchNorm

__all__ = ["FastSyncBatchNorm"]
