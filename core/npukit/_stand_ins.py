"""Takes the place of a feature whose component is missing, so that using it raises an error that names the wheel."""

from typing import Any, NoReturn

import torch

from npukit import _components, _torch_compat

# A registration lasts only as long as its library.
_libraries: list[torch.library.Library] = []


def _refuse_autocast(*args: Any, **kwargs: Any) -> NoReturn:
    raise NotImplementedError(_components.explain('torch.autocast("npu")', "amp"))


def _refuse_group(*args: Any) -> NoReturn:
    problem = _components.explain("A process group for npu", "distributed")
    raise NotImplementedError(f'{problem} For the CPU, name "gloo".')


def refuse_compiling() -> NoReturn:
    """Raises the error that `torch.compile` gives without its component."""
    raise NotImplementedError(_components.explain("torch.compile for npu", "inductor"))


class MissingCompiler:
    """Stands for each class that Inductor asks a device for. Making one raises."""

    supports_caching = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        refuse_compiling()

    @classmethod
    def create(cls, *args: Any) -> "MissingCompiler":
        """How Inductor makes a wrapper's code generator."""
        return cls()


def missing_compiler() -> type[MissingCompiler]:
    """What `torch.npu` gives Inductor for its scheduler and its wrappers."""
    from torch._inductor.codegen import common

    # A graph with no loop looks for these before it uses any of the classes.
    _torch_compat.register_device_op_overrides(common.DeviceOpOverrides())
    return MissingCompiler


def register() -> None:
    """Fills the places in torch that no component has taken. Call it after they have loaded."""
    if _components.is_missing("amp"):
        library = torch.library.Library("_", "IMPL")
        library.fallback(_refuse_autocast, "AutocastPrivateUse1")
        _libraries.append(library)
    if _components.is_missing("distributed") and torch.distributed.is_available():
        torch.distributed.Backend.register_backend("npuccl", _refuse_group, devices=["npu"])
