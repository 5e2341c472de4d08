"""Loads the packages above core through their entry points, and remembers why one of them is unusable.

An entry point is a function with no arguments, which is called once, when the device has been registered.
"""

import warnings
from importlib import metadata

import torch

# Every release of a component calls it from here, so that one of another version gets a clear message too.
from _npukit.core_version import check_core

__all__ = ["COMPONENTS", "FRONTENDS", "check_core", "check_torch", "explain", "is_missing", "load"]

# The group of those that add a feature to the device, such as autocast.
COMPONENTS = "npukit.components"
# The group of those that put another API over the device. They load last, when every feature or its stand-in is there.
FRONTENDS = "npukit.frontends"

_found: set[str] = set()
_load_errors: dict[str, str] = {}


def check_torch(wheel: str, built_for: str) -> None:
    """Raises ImportError unless torch is the release that the wheel was compiled against. Each has its own ABI."""
    if torch.__version__.partition("+")[0] != built_for:
        raise ImportError(
            f"This {wheel} is built for torch {built_for}, but {torch.__version__} is installed. Install npukit from "
            f"its source again, with --no-cache-dir, to build it for this torch. Or run: pip install torch=={built_for}"
        )


def _wheel_of(entry: metadata.EntryPoint) -> str:
    """The name to show a user. The wheel `npukit` holds every one of our own packages, so its name would not tell."""
    if entry.dist is None or entry.dist.name == "npukit":
        return f"npukit-{entry.name}"
    return entry.dist.name


def load(group: str) -> None:
    """Calls the group's entry points in the order of their names, whichever order they were installed in.

    One that raises ImportError or OSError gets a warning, since the device is of use without it.
    """
    entries = metadata.entry_points(group=group)
    _found.update(entries.names)
    for name in sorted(entries.names):
        entry = entries[name]
        try:
            register = entry.load()
            register()
        except (ImportError, OSError) as error:
            _load_errors[name] = str(error)
            warnings.warn(f"{_wheel_of(entry)} did not load: {error}", stacklevel=1)


def is_missing(name: str) -> bool:
    """Whether the component with this entry-point name is not installed, or did not load."""
    return name not in _found or name in _load_errors


def explain(feature: str, name: str) -> str:
    """The error message for a feature whose component is missing."""
    if name in _load_errors:
        return f"{feature} needs the wheel npukit-{name}, which did not load: {_load_errors[name]}."
    return f"{feature} needs the wheel npukit-{name}, which is not installed."
