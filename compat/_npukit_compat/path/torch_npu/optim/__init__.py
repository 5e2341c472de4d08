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
    pass


class NpuFusedAdam(Fused, torch.optim.Adam):
    pass


class NpuFusedAdamW(Fused, torch.optim.AdamW):
    pass


class NpuFusedAdadelta(Fused, torch.optim.Adadelta):
    pass


class NpuFusedRMSprop(Fused, torch.optim.RMSprop):
    pass
