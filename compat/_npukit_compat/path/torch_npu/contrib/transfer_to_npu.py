"""Importing this makes code that was written for CUDA run on npu."""

import sys
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import device_mesh, distributed_c10d
from torch.utils import _device

from npukit._import_hooks import when_imported
from torch_npu.contrib._redirection import backend, device, devices, redirect, redirect_class, redirected

npu = torch.get_device_module("npu")

LIKE = ("empty", "zeros", "ones", "full", "rand", "randn", "randint")
MORE_FACTORIES = ["normal", "from_file", *(f"{name}_like" for name in LIKE)]
METHODS = ("new_empty", "new_empty_strided", "new_full", "new_ones", "new_tensor", "new_zeros", "new")
AUTOCAST_STATE = ("is_autocast_enabled", "set_autocast_enabled", "get_autocast_dtype", "set_autocast_dtype")


def _truthful_to_torch(name: str) -> Any:
    """Torch's own code would go on from these answers to call CUDA. Dynamo asks on behalf of the user's."""
    original = getattr(torch.cuda, name)

    def ask(*args: Any, **kwargs: Any) -> Any:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        is_torch = caller.startswith("torch.") and not caller.startswith("torch._dynamo.variables.torch")
        return (original if is_torch else getattr(npu, name))(*args, **kwargs)

    return ask


def _module() -> None:
    questions = {name: _truthful_to_torch(name) for name in ("is_available", "is_initialized", "current_device")}

    def share(ours: Any, theirs: Any) -> None:
        names = [name for name in vars(ours) if name in vars(theirs) and not name.startswith("__")]
        vars(theirs).update(
            {
                name: getattr(ours, name)
                for name in names
                if callable(getattr(ours, name)) and (name[0] != "_" or ours is npu.memory)
            }
        )

    for name in (
        "",
        ".memory",
        ".random",
        ".streams",
        ".graphs",
        ".amp",
        ".amp.autocast_mode",
        ".amp.grad_scaler",
        ".amp.common",
    ):
        share(sys.modules[f"torch.npu{name}"] if name else npu, sys.modules[f"torch.cuda{name}"])
    vars(torch.cuda).update(questions, CUDAGraph=npu.NPUGraph, __getattr__=_generators)
    del torch.cuda.default_generators
    npu.devices.ALSO_NPU.add("cuda")


def _generators(name: str) -> Any:
    if name == "default_generators":
        return npu.default_generators
    raise AttributeError(f"module 'torch.cuda' has no attribute '{name}'")


def _tensors() -> None:
    factories = _device._device_constructors()  # It keeps the originals, which are what a default device sees.
    for owner in (torch, torch.fft, torch.nested):
        for name, value in list(vars(owner).items()):
            if (callable(value) and any(value is factory for factory in factories)) or (
                owner is torch and name in MORE_FACTORIES
            ):
                redirect(owner, name, device=device)
    for name in METHODS:
        redirect(torch.Tensor, name, device=device)
    redirect(torch.Tensor, "to", 1, device=device)
    redirect(torch._C._nn, "_parse_to", 0, device=device)  # For Module.to.
    for kind in (torch.Tensor, torch.UntypedStorage):
        setattr(kind, "cuda", redirected(getattr(kind, "npu"), 1, device=device))  # noqa: B009, B010
    setattr(torch.Tensor, "is_cuda", property(lambda tensor: tensor.device.type == "npu"))  # noqa: B010
    redirect(
        torch.Tensor,
        "type",
        1,
        dtype=lambda name: name.replace("torch.cuda.", "torch.npu.") if isinstance(name, str) else name,
    )
    redirect(_device.DeviceContext, "__init__", 1, device=device)
    redirect(torch, "get_device_module", 0, device=device)
    for name in ("Generator", "Event"):
        redirect_class(name)

    def restore(storage: Any, location: str) -> Any:
        return (
            None
            if device(location) == location
            else torch.serialization.default_restore_location(storage, device(location))
        )

    torch.serialization.register_package(19, lambda storage: None, restore)  # Just before CUDA's.


def _precision_and_profiles() -> None:
    redirect(torch.autocast, "__init__", 1, device_type=device)
    redirect(torch.amp.GradScaler, "__init__", 1, device=device)
    defaults = torch.amp.GradScaler.__init__.__wrapped__  # type: ignore[attr-defined]
    defaults.__defaults__ = tuple(map(device, defaults.__defaults__))
    for name in ("custom_fwd", "custom_bwd"):
        redirect(torch.amp, name, device_type=device)
    for name in AUTOCAST_STATE:
        redirect(torch, name, 0, device_type=device)
    kinds = torch.profiler.ProfilerActivity

    def activities(given: Any) -> Any:
        return given and [kinds.PrivateUse1 if kind == kinds.CUDA else kind for kind in given]

    redirect(torch.profiler.profile, "__init__", activities=activities)


class ProcessGroupNCCL:
    """Stands in for torch's class, so that code can create its `Options`."""

    class Options:
        """NCCL's settings change no result, so they are kept and not used."""

        def __init__(self, is_high_priority_stream: bool = False) -> None:
            self.is_high_priority_stream = is_high_priority_stream


def _distributed() -> None:
    def options(given: Any) -> Any:
        return None if isinstance(given, ProcessGroupNCCL.Options) else given

    for owner in (dist, distributed_c10d):
        redirect(owner, "init_process_group", 0, backend=backend, device_id=device, pg_options=options)
        redirect(owner, "new_group", 2, backend=backend, device_id=device, pg_options=options)
    vars(dist).update(ProcessGroupNCCL=ProcessGroupNCCL, is_nccl_available=vars(dist)["is_hccl_available"])
    redirect(torch.nn.parallel.DistributedDataParallel, "__init__", 2, device_ids=devices, output_device=device)
    redirect(device_mesh.DeviceMesh, "__init__", 1, device_type=device)
    for owner in (dist, device_mesh):
        redirect(owner, "init_device_mesh", 0, device_type=device)
    # Importing it takes a second, and loads Dynamo.
    when_imported(
        "torch.distributed.fsdp",
        lambda: redirect(sys.modules["torch.distributed.fsdp"].FullyShardedDataParallel, "__init__", device_id=device),
    )


_module()
_tensors()
_precision_and_profiles()
_distributed()
