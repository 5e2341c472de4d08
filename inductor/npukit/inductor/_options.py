"""Our options. They join Inductor's own, so each holds for one compile and is part of its cache key."""

import importlib
from typing import Any

import torch

from npukit import _torch_compat
from npukit.inductor import KEPT_WHOLE

BACKENDS: tuple[str, ...] = ("dvm", "default", "native")
OPTIONS: dict[str, Any] = {"npu_backend": "dvm", "npu_keep_whole": {}}


def _config() -> Any:
    return importlib.import_module("torch._inductor.config")


def install() -> None:
    """Adds the options, with their defaults, to `torch._inductor.config`."""
    for name, default in OPTIONS.items():
        _config()._config[name] = _torch_compat.config_entry(name, default)


def is_native() -> bool:
    """Whether this compile runs eager kernels and fuses nothing. Raises ValueError for an unknown `npu_backend`."""
    if (backend := _config().npu_backend) not in BACKENDS:
        raise ValueError(f'npu_backend is {backend!r}. Choose "dvm" (also called "default") or "native".')
    return bool(backend == "native")


def kept_whole() -> frozenset[str]:
    """`KEPT_WHOLE`, as `npu_keep_whole` changes it for this compile. Raises ValueError for a bad entry."""
    changes: dict[str, bool] = _config().npu_keep_whole
    for name, keep in changes.items():
        if not isinstance(name, str) or not isinstance(
            getattr(torch.ops.aten, name, None), torch._ops.OpOverloadPacket
        ):
            raise ValueError(f'npu_keep_whole names {name!r}, which is no ATen op. Give names such as "gelu".')
        if not isinstance(keep, bool):
            raise ValueError(f"npu_keep_whole gives {keep!r} for {name}. Choose True or False.")
    return frozenset(name for name in KEPT_WHOLE | changes.keys() if changes.get(name, True))
