"""What core calls when it finds this package."""

import sys
from pathlib import Path

import torch

from npukit import _components, amp
from npukit.amp import _version


def _pass_through_higher_order_ops() -> None:
    """Torch lists the devices whose autocast such ops as `torch.cond` ignore, and a plug-in's is not among them."""
    key = torch._C._parse_dispatch_key("AutocastPrivateUse1")
    assert key
    torch._ops._HIGHER_ORDER_OP_DEFAULT_FALLTHROUGH_DISPATCH_KEYS.append(key)
    for op in torch._ops._higher_order_ops.values():
        op.fallthrough(key)


def register() -> None:
    """Gives autocast on npu its policies, and adds `torch.npu.amp`."""
    _components.check_core("amp", _version.CORE_VERSIONS)
    _components.check_torch("npukit-amp", _version.TORCH_VERSION)
    torch.ops.load_library(str(Path(_version.__file__).with_name("libnpukit_amp.so")))
    _pass_through_higher_order_ops()
    torch.get_device_module("npu").amp = sys.modules["torch.npu.amp"] = amp
    for name in ("autocast_mode", "common", "grad_scaler"):
        sys.modules[f"torch.npu.amp.{name}"] = getattr(amp, name)
