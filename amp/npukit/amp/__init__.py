"""Mixed precision on npu. This module is also `torch.npu.amp`."""

from npukit.amp import autocast_mode, common, grad_scaler
from npukit.amp.autocast_mode import autocast, custom_bwd, custom_fwd
from npukit.amp.common import amp_definitely_not_available
from npukit.amp.grad_scaler import GradScaler

__all__ = [
    "GradScaler",
    "amp_definitely_not_available",
    "autocast",
    "autocast_mode",
    "common",
    "custom_bwd",
    "custom_fwd",
    "grad_scaler",
]
