"""Distributed training on npu. The backend, `npuccl`, needs no import but that of npukit."""

from npukit.distributed import _core_check

# Here, because no module of this package, the extension included, can be imported before this one.
_core_check.check()

from npukit.distributed._batch_norm import FastSyncBatchNorm  # noqa: E402

__all__ = ["FastSyncBatchNorm"]
