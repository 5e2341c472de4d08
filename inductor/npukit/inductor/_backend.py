"""Registers the backend with Inductor."""

from typing import Any

from torch._inductor.codegen import common

from npukit import _torch_compat
from npukit.inductor import _aliasing, _graph_pass, _lowerings, _policy, _wrapper
from npukit.inductor._scheduling import Scheduling


class DeviceOps(common.DeviceOpOverrides):
    """The Python that generated code uses to select a device, find a stream and wait."""

    def import_get_raw_stream_as(self, name: str) -> str:
        return f"{name} = lambda index: torch.npu.current_stream(index).stream_id"

    def set_device(self, device_idx: int) -> str:
        return f"torch.npu.set_device({device_idx})"

    def synchronize(self) -> str:
        return "torch.npu.synchronize()"

    def device_guard(self, device_idx: int) -> str:
        return f"torch.npu.device({device_idx})"

    def current_stream(self) -> str:
        return "torch.npu.current_stream()"


def _take_cpu_loops_of_our_graphs() -> None:
    """Inductor's own backend for them would need a C++ compiler. A graph with no npu tensor still goes to it."""
    common.init_backend_registration()
    cpu = common.device_codegens["cpu"]
    theirs = cpu.scheduling

    def choose(scheduler: Any) -> Any:
        is_ours = scheduler and isinstance(_wrapper.root_wrapper(), _wrapper.Wrapper)
        return Scheduling(scheduler) if is_ours else theirs(scheduler)

    cpu.scheduling = choose


def install() -> None:
    """Called once, when Inductor's `compile_fx` has been imported."""
    common.register_backend_for_device("npu", Scheduling, _wrapper.Wrapper, device_custom_pass=_graph_pass.Prepare())
    _torch_compat.register_device_op_overrides(DeviceOps())
    _take_cpu_loops_of_our_graphs()
    _policy.install()
    _lowerings.install()
    _aliasing.install()
