"""Inputs, and conditions for tests."""

import unittest
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

CHIP = "Ascend910B"  # What npukit counts as.


def create_common_tensor(
    item: Sequence[Any], minValue: float, maxValue: float, device: Any = None
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the same uniform random values as a CPU tensor and as an npu tensor.

    `item` is a NumPy dtype, a format and a shape. The format is ignored.
    """
    dtype, _, shape = item
    values = torch.from_numpy(np.asarray(np.random.uniform(minValue, maxValue, shape)).astype(dtype))
    return values, values.to("npu" if device is None else device, copy=True)


def freeze_rng_state() -> Any:
    """Returns a context manager that restores the CPU's and every device's generator when its block ends."""
    return torch.random.fork_rng(range(torch.get_device_module("npu").device_count()), device_type="npu")


def SupportedDevices(supported_devices: Sequence[str]) -> Any:
    """Returns a decorator that skips a test unless "Ascend910B", the chip that npukit counts as, is in the list."""
    return unittest.skipIf(CHIP not in supported_devices, f"only for {supported_devices}, and this counts as {CHIP}")
