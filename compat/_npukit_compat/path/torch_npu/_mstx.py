"""`torch.npu.mstx`: marks and ranges in torch.profiler's trace."""

import itertools
from typing import Any

import torch

from torch_npu._settings import check_type

_numbers = itertools.count(1)
_open: dict[int, Any] = {}


def range_start(message: str, stream: torch.Stream | None = None, domain: str = "default") -> int:
    check_type("message", message, str)
    number = next(_numbers)
    _open[number] = torch.profiler.record_function(message if domain == "default" else f"{domain}: {message}")
    _open[number].__enter__()
    return number


def range_end(range_id: int, domain: str = "default") -> None:
    if range_id not in _open:
        raise ValueError(f"There is no open range {range_id!r}.")
    _open.pop(range_id).__exit__(None, None, None)


def mark(message: str, stream: torch.Stream | None = None, domain: str = "default") -> None:
    range_end(range_start(message, stream, domain))
