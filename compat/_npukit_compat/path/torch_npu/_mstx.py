"""`torch.npu.mstx`: marks and ranges in torch.profiler's trace."""

import itertools
from typing import Any

import torch

from torch_npu._settings import check_type

_numbers = itertools.count(1)
_open: dict[int, Any] = {}


def range_start(message: str, stream: torch.Stream | None = None, domain: str = "default") -> int:
    """Opens a range named `message` in torch.profiler's trace, and returns its id for `range_end`.

    The range is on the host's timeline, so `stream` is ignored. A `domain` other than "default" prefixes the name.
    """
    check_type("message", message, str)
    number = next(_numbers)
    _open[number] = torch.profiler.record_function(message if domain == "default" else f"{domain}: {message}")
    _open[number].__enter__()
    return number


def range_end(range_id: int, domain: str = "default") -> None:
    """Closes the range whose id `range_start` returned. `domain` is ignored."""
    if range_id not in _open:
        raise ValueError(f"There is no open range {range_id!r}.")
    _open.pop(range_id).__exit__(None, None, None)


def mark(message: str, stream: torch.Stream | None = None, domain: str = "default") -> None:
    """Puts an empty range named `message` in torch.profiler's trace. The arguments are those of `range_start`."""
    range_end(range_start(message, stream, domain))
