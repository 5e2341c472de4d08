"""Wraps a function so that the CUDA devices and backends among its arguments become npu's."""

import functools
import re
from collections.abc import Callable
from typing import Any

import torch

Change = Callable[[Any], Any]


def device(value: Any) -> Any:
    """Anything that is not a CUDA device stays as it is, a path with "cuda" in it too."""
    if isinstance(value, torch.device):
        return torch.device("npu", value.index) if value.type == "cuda" else value
    return f"npu{value[4:]}" if isinstance(value, str) and (value == "cuda" or value.startswith("cuda:")) else value


def devices(values: Any) -> Any:
    return values and [device(value) for value in values]


def backend(value: Any) -> Any:
    names = {"cuda": "npu", "nccl": "hccl"}
    return (
        re.sub("[a-z]+", lambda word: names.get(word[0], word[0]), value.lower()) if isinstance(value, str) else value
    )


def redirected(function: Any, place: int | None = None, **changes: Change) -> Any:
    """Each change applies to the keyword of its name. The first also applies to the positional argument at `place`."""
    first = next(iter(changes.values()))

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if place is not None and len(args) > place:
            args = (*args[:place], first(args[place]), *args[place + 1 :])
        for name, change in changes.items():
            if name in kwargs:
                kwargs[name] = change(kwargs[name])
        return function(*args, **kwargs)

    return call


def redirect(owner: Any, name: str, place: int | None = None, **changes: Change) -> None:
    original = getattr(owner, name)
    setattr(owner, name, wrapped := redirected(original, place, **changes))
    if builtin := torch.jit._builtins._find_builtin(original):  # TorchScript knows its functions by identity.
        torch.jit._builtins._register_builtin(wrapped, builtin)


def redirect_class(name: str) -> None:
    """For a class of torch's that is written in C, and so cannot be changed. `isinstance` goes by the original."""
    original = getattr(torch, name)
    make = redirected(original, 0, device=device)

    def call(cls: type, *args: Any, **kwargs: Any) -> Any:
        return make(*args, **kwargs) if cls is stand_in else type.__call__(cls, *args, **kwargs)

    def check(test: Any, usual: Any) -> Any:
        return lambda cls, value: test(value, original) if cls is stand_in else usual(cls, value)

    methods = {
        "__call__": call,
        "__instancecheck__": check(isinstance, type.__instancecheck__),
        "__subclasscheck__": check(issubclass, type.__subclasscheck__),
    }
    stand_in = type("StandIn", (type(original),), methods)(name, (original,), {"__module__": "torch"})
    setattr(torch, name, stand_in)
