"""Finds the library of a driver."""

import os
from importlib.metadata import entry_points
from pathlib import Path

from _npukit.runtime import DriverError
from _npukit.text import printable

GROUP = "npukit.drivers"
HOST = Path(__file__).parent / "lib" / "libnpukit_host.so"


def names() -> list[str]:
    """The installed drivers, as NPUKIT_DRIVER names them."""
    return ["host", *sorted(entry_points(group=GROUP).names - {"host"})]


def _locate(choice: str, subject: str) -> str:
    if choice == "host":
        return str(HOST)
    for entry in entry_points(group=GROUP, name=choice):
        try:
            target = entry.load()
            return str(Path(target() if callable(target) else target))
        except Exception as error:
            message = f'The npu driver "{choice}" ({entry.value}) did not load: {error}'
            raise DriverError(printable(message)) from error
    path = os.path.expanduser(choice)
    if os.path.isfile(path):
        try:
            return str(Path(path).absolute())
        except FileNotFoundError:
            raise DriverError(f"{subject}, but the working directory has been deleted.") from None
    problem = "but there is no such file" if os.sep in choice or ".so" in choice else "but no such driver is installed"
    if choice in ("cuda", "opencl"):
        problem = f"but the wheel npukit-{choice} is not installed"
    raise DriverError(f"{subject}, {problem}. Choose {', '.join(names())} or the path of a driver library.")


def find(choice: str, source: str = "NPUKIT_DRIVER") -> str:
    """The library for a value of NPUKIT_DRIVER. An entry point is a path, or a function that returns one."""
    library = _locate(choice, f'{source} is "{printable(choice)}"')
    if printable(library) != library:
        raise DriverError(f"The path of the npu driver, {printable(library)}, is not UTF-8. Rename it.")
    return library
