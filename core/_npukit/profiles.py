"""Profiles, which make the device look like another chip."""

import codecs
import re
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from _npukit.runtime import DTYPES

# Besides the named kernels: "*" is all of those, and "programs" is tier 1.
KERNELS = (
    "matmul",
    "convolution",
    "convolution_with_epilogue",
    "convolution_backward_input",
    "convolution_backward_weight",
    "attention",
    "attention_backward",
    "layer_norm",
    "layer_norm.compatible",
    "sort",
    "*",
    "programs",
)
BYTES = {"b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("ib", 1024), ("b", 1000))
}
SECONDS = {"us": 1e-6, "ms": 1e-3, "s": 1.0}
DEFAULT_JITTER = 200e-6
LARGEST_FILE = 1 << 20


@dataclass(frozen=True)
class Profile:
    name: str
    memory: int = 0  # All that the device has.
    without_dtypes: tuple[str, ...] = ()
    without_kernels: tuple[str, ...] = ()
    host_addressable: bool = True
    jitter: float = 0.0


BUILT_IN = {
    profile.name: profile
    for profile in (
        Profile("discrete", host_addressable=False, jitter=DEFAULT_JITTER),
        Profile("programs-only", without_kernels=("*",)),
        Profile("copy-only", without_kernels=("*", "programs")),
        Profile("ascend-like", without_dtypes=("float64",), host_addressable=False),
    )
}


class _BadValueError(Exception):
    """Its text says what to choose instead."""


def _quantity(value: object, units: Mapping[str, float]) -> float | None:
    """A bare number, or one with a unit, in the base unit."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    match = (
        re.fullmatch(r"\s*([0-9]{1,20}(?:\.[0-9]+)?)\s*([a-z]+)\s*", value.lower()) if isinstance(value, str) else None
    )
    return float(match[1]) * units[match[2]] if match and match[2] in units else None


def _name(value: object) -> str:
    if isinstance(value, str) and value.strip() and min(value) >= " " and len(value.encode()) < 64:
        return value
    raise _BadValueError("Choose a line of text, of at most 63 bytes")


def _memory(value: object) -> int:
    size = _quantity(value, BYTES)
    if size is not None and 1 << 20 <= size <= 1 << 50:
        return int(size)
    raise _BadValueError('Choose a size from "1MiB" to "1024TiB", such as "512MiB" or "16GB"')


def _jitter(value: object) -> float:
    seconds = DEFAULT_JITTER * value if isinstance(value, bool) else _quantity(value, SECONDS)
    if seconds is not None and 0 <= seconds <= 1:
        return float(seconds)
    raise _BadValueError('Choose true, false or the longest delay, up to "1s", such as "200us" or "2ms"')


def _flag(value: object) -> bool:
    if isinstance(value, bool):
        return value
    raise _BadValueError("Choose true or false, without quotes")


def _some_of(choices: Sequence[str]) -> Callable[[object], tuple[str, ...]]:
    def read(value: object) -> tuple[str, ...]:
        if isinstance(value, list) and all(item in choices for item in value):
            return tuple(value)
        raise _BadValueError(f"Choose a list of these: {', '.join(choices)}")

    return read


_KEYS: dict[str, Callable[[object], Any]] = {
    "name": _name,
    "memory": _memory,
    "without_dtypes": _some_of(DTYPES),
    "without_kernels": _some_of(KERNELS),
    "host_addressable": _flag,
    "jitter": _jitter,
}


def _read_toml(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        data = file.read(LARGEST_FILE + 1)
    if len(data) > LARGEST_FILE:
        raise ValueError("it is larger than 1 MiB")
    # Windows tools write byte-order marks, and some of them UTF-16.
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return tomllib.loads(re.sub(r"\r\n?", "\n", data.decode("utf-16" if wide else "utf-8-sig")))


def load(choice: str) -> Profile:
    """The profile for a value of NPUKIT_PROFILE."""
    if choice in BUILT_IN:
        return BUILT_IN[choice]
    path, subject = Path(choice).expanduser(), f'NPUKIT_PROFILE is "{choice}"'
    if not path.exists():
        raise ValueError(f"{subject}. Choose {', '.join(BUILT_IN)} or the path of a TOML file.")
    try:
        table = _read_toml(path)
    except (OSError, ValueError, RecursionError) as error:
        raise ValueError(f"{subject}, which cannot be read as TOML: {error}.") from error
    fields: dict[str, Any] = {"name": path.stem.encode(errors="replace")[:63].decode(errors="ignore")}
    for key, value in table.items():
        if key not in _KEYS:
            raise ValueError(f'{subject}, which has the key "{key}". Choose among {", ".join(_KEYS)}.')
        try:
            fields[key] = _KEYS[key](value)
        except _BadValueError as advice:
            raise ValueError(f"{subject}, where {key} is {value!r}. {advice}.") from None
    return Profile(**fields)
