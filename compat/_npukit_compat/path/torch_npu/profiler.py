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
ProfilerLevel.__doc__ = "How much detail the original collects, for `_ExperimentalConfig`. It has no effect here."
AiCMetrics.__doc__ = "The counters that the original collects, for `_ExperimentalConfig`. It has no effect here."
ExportType.__doc__ = "The original's file formats, for `_ExperimentalConfig`. It has no effect here."


class _ExperimentalConfig:
    """The original's options for the chip's performance counters. They are kept as attributes, and have no effect."""

    def __init__(
        self,
        profiler_level: ProfilerLevel = ProfilerLevel.Level0,
        aic_metrics: AiCMetrics = AiCMetrics.AiCoreNone,
        **more: Any,
    ) -> None:
        self.profiler_level, self.aic_metrics = ProfilerLevel(profiler_level), AiCMetrics(aic_metrics)
        vars(self).update(more)


class profile(torch.profiler.profile):  # noqa: N801
    """`torch.profiler.profile`, with keyword arguments only. The trace is torch's, not in the original's formats.

    `experimental_config` has no effect, and is kept as `npu_experimental_config`.
    """

    def __init__(self, *, experimental_config: _ExperimentalConfig | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.npu_experimental_config = experimental_config


def schedule(
    wait: int, active: int, warmup: int = 0, repeat: int = 0, skip_first: int = 0
) -> Callable[[int], ProfilerAction]:
    """Returns a schedule for `profile`. It is `torch.profiler.schedule`, with the original's order of arguments.

    After `skip_first` steps, each cycle has `wait` idle steps, `warmup` discarded ones and `active` recorded ones.
    There are `repeat` cycles, or with 0 no limit.
    """
    return torch.profiler.schedule(wait=wait, warmup=warmup, active=active, repeat=repeat, skip_first=skip_first)


def tensorboard_trace_handler(
    dir_name: str | None = None, worker_name: str | None = None, analyse_flag: bool = True, async_mode: bool = False
) -> Any:
    """Returns an `on_trace_ready` callback that writes Chrome traces to `dir_name`, or to the working directory.

    `worker_name` begins each file's name. `analyse_flag` and `async_mode` are ignored.
    """
    return torch.profiler.tensorboard_trace_handler(os.fspath(dir_name or os.getcwd()), worker_name)
