"""Torch's own reductions serve npu tensors."""

from torch.multiprocessing.reductions import init_reductions, rebuild_tensor, reduce_storage, reduce_tensor

__all__ = ["init_reductions", "rebuild_tensor", "reduce_storage", "reduce_tensor"]
