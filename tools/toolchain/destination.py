"""Finds the Python and the torch of the environment that an installer is building npukit for."""

from __future__ import annotations

import json
import os
import platform
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import NamedTuple

import pairs
import provision

# Importing torch would take seconds, and fails for a CUDA build that lacks a library.
FIND_TORCH = """
import json
from importlib import metadata
found = list(metadata.distributions(name="torch"))
print(json.dumps([found[0].version, str(found[0].locate_file(""))] if found else None))
"""


class Destination(NamedTuple):
    pair: pairs.Pair
    # The folder that holds the installed torch, or None if the build has to download one.
    torch_parent: Path | None


def unisolated_variables() -> dict[str, str]:
    """The variables, without those that change which packages Python finds."""
    return {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONNOUSERSITE")}


def _python_version() -> str:
    version = ".".join(platform.python_version_tuple()[:2])
    if platform.python_implementation() != "CPython":
        raise pairs.refusal(f"{platform.python_implementation()} {version}")
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        raise pairs.refusal(f"free-threaded Python {version}")
    if version not in pairs.all_pythons():
        raise pairs.refusal(f"Python {version}")
    return version


def _check_visible() -> None:
    """uv, and pip if asked to, build in an empty environment. A wheel for a guessed torch would replace the user's."""
    prefix = Path(sys.prefix)
    if prefix.parent.name.startswith("builds-v") or prefix.name.startswith("pip-build-env-"):
        sys.exit(
            "npukit builds for the torch that you have installed, and this installer hides it. "
            "Add --no-build-isolation to the command."
        )


def find() -> Destination:
    """Exits with the cause if npukit cannot be built for this environment. It downloads nothing."""
    python = _python_version()
    _check_visible()
    # pip hides the installed packages by those variables. Otherwise they are the user's own.
    is_isolated = "pip-build-env-" in os.environ.get("PYTHONPATH", "")
    variables = unisolated_variables() if is_isolated else None
    output = subprocess.check_output([sys.executable, "-c", FIND_TORCH], env=variables)
    installed = json.loads(output.splitlines()[-1])  # A sitecustomize may print too.
    if installed is None:
        return Destination(pairs.check(python, pairs.DEFAULT.torch), None)

    version, parent = installed
    pair = pairs.check(python, version)
    for name in provision.TORCH_BUILD_FILES:
        if not Path(parent, name).exists():
            sys.exit(f"npukit builds against torch {version} in {parent}, but that has no {name}. Reinstall it.")
    return Destination(pair, Path(parent))
