"""Conditions for tests on several devices."""

import unittest
from typing import Any

import torch


def skipIfUnsupportMultiNPU(npu_number_needed: int) -> Any:
    found = torch.get_device_module("npu").device_count()
    return unittest.skipIf(found < npu_number_needed, f"it needs {npu_number_needed} devices: set NPUKIT_DEVICES")
