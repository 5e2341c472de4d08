"""The original's profiler, as `torch.profiler`."""

import enum
import os
from collections.abc import Callable
from typing import Any

import torch
from torch.profiler import ProfilerAction, ProfilerActivity, supported_activities

__all__ = [
    "AiCMetrics",
    "ExportType",
    "ProfilerAction",
    "ProfilerActivity",
    "ProfilerLevel",
    "profile",
    "schedule",
    "supported_activities",
    "tensorboard_trace_handler",
]

ProfilerLevel = enum.Enum("ProfilerLevel", "Level0 Level1 Level2 Level_none")
AiCMetrics = enum.Enum(
    "AiCMetrics",
    "AiCoreNone PipeUtilization ArithmeticUtilization Memory MemoryL0 MemoryUB "
    "ResourceConflictRatio L2Cache MemoryAccess",
)
ExportType = enum.Enum("ExportType", "Text Db")


class _ExperimentalConfig:
    """It asks for the hardware's counters, so it is only kept."""

    def __init__(
        self,
        profiler_level: ProfilerLevel = ProfilerLevel.Level0,
        aic_metrics: AiCMetrics = AiCMetrics.AiCoreNone,
        **more: Any,
    ) -> None:
        self.profiler_level, self.aic_metrics = ProfilerLevel(profiler_level), AiCMetrics(aic_metrics)
        vars(self).update(more)


class profile(torch.profiler.profile):  # noqa: N801
    def __init__(self, *, experimental_config: _ExperimentalConfig | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.npu_experimental_config = experimental_config


def schedule(
    wait: int, active: int, warmup: int = 0, repeat: int = 0, skip_first: int = 0
) -> Callable[[int], ProfilerAction]:
    return torch.profiler.schedule(wait=wait, warmup=warmup, active=active, repeat=repeat, skip_first=skip_first)


def tensorboard_trace_handler(
    dir_name: str | None = None, worker_name: str | None = None, analyse_flag: bool = True, async_mode: bool = False
) -> Any:
    return torch.profiler.tensorboard_trace_handler(os.fspath(dir_name or os.getcwd()), worker_name)
