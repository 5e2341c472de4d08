"""What the tests expect differently of some release of torch. The databases' differences are in reference/."""

import contextlib

import pytest
import torch.distributed as dist

from npukit._torch_compat import RELEASE

# The one that docs/operators.md and reference/fallbacks.txt describe.
DEFAULT_RELEASE = (2, 13)

HAS_ACCELERATOR_GRAPH = RELEASE >= (2, 12)
HAS_DEVICE_PROFILER = RELEASE >= (2, 12)
HAS_STREAMS_IN_INDUCTOR = RELEASE >= (2, 12)
HAS_TORCHSCRIPT = RELEASE < (2, 16)
SPLITS_NPU_GROUPS = RELEASE >= (2, 12)

if RELEASE < (2, 13):
    all_gather_single = dist.all_gather_into_tensor
    reduce_scatter_single = dist.reduce_scatter_tensor
else:
    all_gather_single = dist.all_gather_single
    reduce_scatter_single = dist.reduce_scatter_single


def profiling_npu():
    """Around the making of a profiler that is asked for npu. It must warn if it cannot record the device."""
    if HAS_DEVICE_PROFILER:
        return contextlib.nullcontext()
    return pytest.warns(UserWarning, match=r"Profiling npu needs torch 2\.12 or newer")
