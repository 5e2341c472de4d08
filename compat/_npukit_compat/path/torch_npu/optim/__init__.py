"""The original's fused optimizers."""

import torch

from torch_npu.optim._base import Fused
from torch_npu.optim._others import NpuFusedAdamP, NpuFusedBertAdam, NpuFusedLamb, NpuFusedRMSpropTF

__all__ = [
    "NpuFusedAdadelta",
    "NpuFusedAdam",
    "NpuFusedAdamP",
    "NpuFusedAdamW",
    "NpuFusedBertAdam",
    "NpuFusedLamb",
    "NpuFusedRMSprop",
    "NpuFusedRMSpropTF",
    "NpuFusedSGD",
]


class NpuFusedSGD(Fused, torch.optim.SGD):
    """`torch.optim.SGD` with `clip_grad_norm_fused_`. On npu it defaults to `fused=True`."""


class NpuFusedAdam(Fused, torch.optim.Adam):
    """`torch.optim.Adam` with `clip_grad_norm_fused_`. On npu it defaults to `fused=True`."""


class NpuFusedAdamW(Fused, torch.optim.AdamW):
    """`torch.optim.AdamW` with `clip_grad_norm_fused_`. On npu it defaults to `fused=True`."""


class NpuFusedAdadelta(Fused, torch.optim.Adadelta):
    """`torch.optim.Adadelta` with `clip_grad_norm_fused_`. Torch has no fused kernel for it."""


class NpuFusedRMSprop(Fused, torch.optim.RMSprop):
    """`torch.optim.RMSprop` with `clip_grad_norm_fused_`. Torch has no fused kernel for it."""
