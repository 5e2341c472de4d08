"""PEP 517 backend: `pip install .` builds //:wheel with Bazel."""

from __future__ import annotations

import os
import platform
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path


class UnsupportedOperation(Exception):  # noqa: N818  PEP 517 names it.
    """Tells the build frontend that there is no source distribution."""


def get_requires_for_build_wheel(config_settings: object = None) -> list[str]:
    """The first hook that pip calls, and so the place to refuse before anything is downloaded."""
    python = f"{platform.python_implementation()} {'.'.join(platform.python_version_tuple()[:2])}"
    if python != "CPython 3.11":
        sys.exit(f"npukit is built only for CPython 3.11, and this is {python}.")
    runpy.run_path("tools/toolchain/provision.py")["check_platform"]()
    return []


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    """Always refuses."""
    raise UnsupportedOperation("npukit is built from its Git repository")


def build_wheel(wheel_directory: str, config_settings: object = None, metadata_directory: str | None = None) -> str:
    """Builds the wheel of all components into `wheel_directory`, and returns its file name."""
    get_requires_for_build_wheel()
    # pip isolates builds through PYTHONPATH, which hides pip from provision.py.
    env = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "PYTHONNOUSERSITE")}
    # Leave no server or output tree behind; the disk cache makes reruns quick.
    with tempfile.TemporaryDirectory() as scratch:
        bazel = [sys.executable, "tools/bazel", "--batch", f"--output_base={scratch}/base"]
        subprocess.run([*bazel, "build", f"--symlink_prefix={scratch}/", "//:wheel"], env=env, check=True)
        (wheel,) = Path(scratch, "bin").glob("*.whl")
        shutil.copyfile(wheel, Path(wheel_directory, wheel.name))
        return wheel.name
