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
    """From a NumPy dtype, a format and a shape, the same uniform values on the CPU and on npu."""
    dtype, _, shape = item
    values = torch.from_numpy(np.asarray(np.random.uniform(minValue, maxValue, shape)).astype(dtype))
    return values, values.to("npu" if device is None else device, copy=True)


def freeze_rng_state() -> Any:
    """A context after which the generators are as they were."""
    return torch.random.fork_rng(range(torch.get_device_module("npu").device_count()), device_type="npu")


def SupportedDevices(supported_devices: Sequence[str]) -> Any:
    return unittest.skipIf(CHIP not in supported_devices, f"only for {supported_devices}, and this counts as {CHIP}")
