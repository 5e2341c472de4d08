"""What core calls when it finds this package."""

import sys
from pathlib import Path

import torch

from npukit import _components, amp
from npukit.amp import _version


def register() -> None:
    _components.check_core("amp", _version.CORE_VERSIONS)
    torch.ops.load_library(str(Path(_version.__file__).with_name("libnpukit_amp.so")))
    torch.get_device_module("npu").amp = sys.modules["torch.npu.amp"] = amp
    for name in ("autocast_mode", "common", "grad_scaler"):
        sys.modules[f"torch.npu.amp.{name}"] = getattr(amp, name)
