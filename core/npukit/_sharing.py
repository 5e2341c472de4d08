"""Lets npu tensors cross a multiprocessing queue, sharing their memory.

Torch has no hook for this: its reducer takes any storage but CUDA's for CPU memory. Other devices still go to it.
"""

import os
from multiprocessing.reduction import DupFd, ForkingPickler
from typing import Any

import torch
from torch.multiprocessing import reductions

from npukit import _C


def _remember(descriptor: int, storage: torch.UntypedStorage) -> None:
    """So that views which arrive apart share one storage again."""
    reductions.shared_cache[reductions.fd_id(descriptor)] = reductions.StorageWeakRef(storage)


def _reduce(storage: torch.UntypedStorage) -> Any:
    if storage.device.type != "npu":
        return reductions.reduce_storage(storage)
    if storage.nbytes() == 0:
        return _rebuild, (None, 0, storage.device.index)
    descriptor = _C.share_storage(storage)
    _remember(descriptor, storage)
    return _rebuild, (DupFd(descriptor), storage.nbytes(), storage.device.index)


def _rebuild(handle: Any, size: int, device: int) -> Any:
    if handle is None:
        return torch.empty(0, device=f"npu:{device}").untyped_storage()
    descriptor = handle.detach()
    try:
        storage = reductions.storage_from_cache(torch.UntypedStorage, reductions.fd_id(descriptor))
        if storage is None:
            _remember(descriptor, storage := _C.open_storage(descriptor, size, device))
        return storage
    finally:
        os.close(descriptor)


def register() -> None:
    ForkingPickler.register(torch.UntypedStorage, _reduce)
