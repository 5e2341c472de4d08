"""Conditions for tests on several devices."""

import unittest
from typing import Any

import torch


def skipIfUnsupportMultiNPU(npu_number_needed: int) -> Any:
    """Returns a decorator that skips a test if there are fewer devices than this. NPUKIT_DEVICES gives more."""
    found = torch.get_device_module("npu").device_count()
    return unittest.skipIf(found < npu_number_needed, f"it needs {npu_number_needed} devices: set NPUKIT_DEVICES")
