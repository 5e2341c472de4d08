"""Finds the packages above core through their entry points, and names the wheel of one that is missing."""

import warnings
from importlib import metadata
from typing import Any, NoReturn

import torch

from _npukit.version import VERSION

NAMES = ("amp", "inductor", "distributed")

# Why each of the components that did not load is unusable.
_problems: dict[str, str] = {}
_refusals = torch.library.Library("_", "IMPL")


def check_core(name: str, versions: tuple[str, str]) -> None:
    """Raises unless core's version is at least the first of these, and below the second."""
    least, found, beyond = ([int(part) for part in text.split(".")] for text in (versions[0], VERSION, versions[1]))
    if not least <= found < beyond:
        raise ImportError(f"npukit-{name} needs npukit-core>={versions[0]},<{versions[1]}, but {VERSION} is installed")


def is_missing(name: str) -> bool:
    return name in _problems


def explain(feature: str, name: str) -> str:
    return f"{feature} needs the wheel npukit-{name}, which {_problems[name]}."


def _refuse_autocast(*args: Any, **kwargs: Any) -> NoReturn:
    raise NotImplementedError(explain('torch.autocast("npu")', "amp"))


def _refuse_group(*args: Any) -> NoReturn:
    raise NotImplementedError(explain("A process group for npu", "distributed") + ' For the CPU, name "gloo".')


class MissingCompiler:
    """Stands for each class that Inductor asks a device for."""

    supports_caching = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(explain("torch.compile for npu", "inductor"))

    @classmethod
    def create(cls, *args: Any) -> "MissingCompiler":
        return cls()


def missing_compiler() -> type[MissingCompiler]:
    from torch._inductor.codegen import common

    # A graph with no loop looks for these before it uses any of the classes.
    common.register_device_op_overrides("npu", common.DeviceOpOverrides())
    return MissingCompiler


def compile_graph(graph: Any, inputs: Any, mode: str | None = None, options: dict[str, Any] | None = None) -> Any:
    """`torch.compile(backend="npu")`."""
    if is_missing("inductor"):
        MissingCompiler()
    return torch._TorchCompileInductorWrapper(mode, options, None)(graph, inputs)


def load() -> None:
    found = metadata.entry_points(group="npukit.components")
    for name in NAMES:
        if name not in found.names:
            _problems[name] = "is not installed"
            continue
        try:
            found[name].load()()
        except (ImportError, OSError) as error:  # The device is of use without it.
            _problems[name] = f"did not load: {error}"
            warnings.warn(f"npukit-{name} {_problems[name]}", stacklevel=1)
    if is_missing("amp"):
        _refusals.fallback(_refuse_autocast, "AutocastPrivateUse1")
    if is_missing("distributed") and torch.distributed.is_available():
        torch.distributed.Backend.register_backend("npuccl", _refuse_group, devices=["npu"])
