"""The original's functions for detection, none of which is implemented."""

from typing import Any

from torch_npu._settings import lacking


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return lacking(f"torch_npu.contrib.function.{name}")
