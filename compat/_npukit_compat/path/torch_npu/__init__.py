"""The interface of `torch_npu`, over npukit. npukit is not affiliated with the makers of the original."""

import enum as _enum
import importlib as _importlib
import os as _os
from typing import Any

import torch

from _npukit import report as _report
from _npukit_compat import _version
from npukit import _C, _components
from torch_npu import _device, _inductor_options, _ops, _settings, distributed, utils

_components.check_core("compat", _version.CORE_VERSIONS)

__version__ = f"{torch.__version__.partition('+')[0]}+npukit.{_version.VERSION}"

npu = _device.install()
HiFloat8Tensor = _settings.lacking("torch_npu.HiFloat8Tensor")
Format = _enum.IntEnum(
    "Format", {"NCHW": 0, "NHWC": 1, "ND": 2, "NC1HWC0": 3, "FRACTAL_Z": 4, "FRACTAL_NZ": 29, "NCDHW": 30}
)
Format.__doc__ = "The original's memory formats. Every tensor here has the format ND, whichever is asked for."
globals().update({name: getattr(torch.ops.npu, name) for name in _ops.NAMES})

_LAZY = ("contrib", "multiprocessing", "optim", "profiler", "testing", "_inductor")


def erase_stream(tensor: torch.Tensor, stream: torch.Stream) -> None:
    """Undoes `tensor.record_stream(stream)`, so that reuse of the tensor's memory does not wait for that stream."""
    if tensor.device.type != "npu":
        raise ValueError(f"erase_stream takes an npu tensor, but got one on {tensor.device}")
    _C.forget_stream(tensor, stream.device_index, stream.stream_id)


def __getattr__(name: str) -> Any:
    if name in _LAZY:
        return _importlib.import_module(f"torch_npu.{name}")
    if name.startswith("npu_"):
        raise AttributeError(f"npukit's torch_npu lacks the op {name}")
    raise AttributeError(f"module 'torch_npu' has no attribute '{name}'")


_report.LIBRARIES.add("torch_npu")
vars(torch.version)["cann"] = utils.get_cann_version()
distributed.install()
_inductor_options.install()
if (_transfer := _os.environ.get("TORCH_TRANSFER_TO_NPU", "0")) not in ("0", "1"):
    raise ValueError(f'TORCH_TRANSFER_TO_NPU is "{_transfer}". Choose 0 or 1.')
if _transfer == "1":
    _importlib.import_module("torch_npu.contrib.transfer_to_npu")
