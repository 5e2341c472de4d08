"""`torch.npu.FloatTensor`, `torch.npu.FloatStorage` and their like."""

from typing import Any

import torch

KINDS = ("Bool", "Byte", "Char", "Short", "Int", "Long", "Half", "BFloat16", "Float", "Double")


class TensorType(type):
    dtype: torch.dtype
    on_cpu: Any

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, torch.Tensor) and (value.device.type, value.dtype) == ("npu", cls.dtype)

    def __call__(cls, *args: Any, device: Any = None) -> Any:
        target = torch.device("npu", torch.get_device_module("npu")._get_device_index(device))
        if len(args) == 1 and isinstance(args[0], cls):
            return args[0].view_as(args[0])
        return cls.on_cpu(*args).to(target)


def make() -> dict[str, type]:
    types: dict[str, type] = {}
    for kind in KINDS:
        on_cpu = getattr(torch, f"{kind}Tensor")
        facts = {
            "__module__": "torch.npu",
            "__doc__": f"The legacy type of {on_cpu.dtype} tensors on npu. Call it like `torch.{kind}Tensor`.",
            "dtype": on_cpu.dtype,
            "layout": torch.strided,
            "is_cuda": False,
            "is_npu": True,
        }
        # Tensor.type() goes by a class's whole name.
        types[f"{kind}Tensor"] = TensorType(
            f"torch.npu.{kind}Tensor", (), facts | {"on_cpu": on_cpu, "__qualname__": f"{kind}Tensor"}
        )
        storage = {"__module__": "torch.npu", "dtype": on_cpu.dtype, "_dtype": on_cpu.dtype}
        storage["__doc__"] = f"The legacy type of {on_cpu.dtype} storages on npu, like `torch.{kind}Storage`."
        types[f"{kind}Storage"] = torch.storage._LegacyStorageMeta(
            f"{kind}Storage", (torch.storage._LegacyStorage,), storage
        )
    return types
