"""Settings that mean nothing without the hardware, and features that are missing."""

from collections.abc import Callable
from typing import Any, NoReturn

__all__ = [
    "get_op_timeout_ms",
    "get_option",
    "is_jit_compile_false",
    "set_compile_mode",
    "set_op_timeout_ms",
    "set_option",
]

_options: dict[str, Any] = {}
_recorded: dict[str, Any] = {"jit_compile": False, "op_timeout_ms": 0}


def lacking(name: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"{name} needs the hardware, and npukit lacks it.")

    return refuse


def check_type(name: str, value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be a {kind.__name__}, not {type(value).__name__}")


class Switches:
    """Attributes that are True or False, and change no result."""

    def __init__(self, **defaults: bool) -> None:
        vars(self).update(defaults)

    def __setattr__(self, name: str, value: bool) -> None:
        if name not in vars(self):
            raise AttributeError(f"There is no setting {name}. Choose {', '.join(vars(self))}.")
        check_type(name, value, bool)
        vars(self)[name] = value


def set_compile_mode(jit_compile: bool = False) -> None:
    check_type("jit_compile", jit_compile, bool)
    _recorded["jit_compile"] = jit_compile


def is_jit_compile_false() -> bool:
    return not _recorded["jit_compile"]


def set_option(option: dict[str, Any]) -> None:
    check_type("option", option, dict)
    _options.update(option)


def get_option() -> dict[str, Any]:
    return dict(_options)


def set_op_timeout_ms(ms: int) -> None:
    check_type("ms", ms, int)
    if ms < 0:
        raise ValueError(f"The timeout is {ms} ms. Choose at least 0.")
    _recorded["op_timeout_ms"] = ms


def get_op_timeout_ms() -> int:
    return int(_recorded["op_timeout_ms"])
