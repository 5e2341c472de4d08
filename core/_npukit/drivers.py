"""Finds the library of a driver."""

import os
from importlib.metadata import entry_points
from pathlib import Path

from _npukit.runtime import DriverError

GROUP = "npukit.drivers"
HOST = Path(__file__).parent / "lib" / "libnpukit_host.so"


def names() -> list[str]:
    return ["host", *sorted(entry_points(group=GROUP).names - {"host"})]


def find(choice: str, source: str = "NPUKIT_DRIVER") -> str:
    """The library for a value of NPUKIT_DRIVER. An entry point is a path, or a function that returns one."""
    if choice == "host":
        return str(HOST)
    for entry in entry_points(group=GROUP, name=choice):
        try:
            target = entry.load()
            return str(Path(target() if callable(target) else target))
        except Exception as error:
            raise DriverError(f'The npu driver "{choice}" ({entry.value}) did not load: {error}') from error
    path = Path(choice).expanduser()
    if path.is_file():
        return str(path.absolute())
    problem = "but there is no such file" if os.sep in choice or ".so" in choice else "but no such driver is installed"
    raise DriverError(
        f'{source} is "{choice}", {problem}. Choose {", ".join(names())} or the path of a driver library.'
    )
