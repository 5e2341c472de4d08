"""PEP 517 backend: `pip install .` builds //:wheel with Bazel, for the Python that runs it and its torch."""

from __future__ import annotations

import contextlib
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from subprocess import PIPE, STDOUT
from typing import TextIO

sys.dont_write_bytecode = True
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "toolchain"))
import destination
import provision

JAVA_OPTIONS = [
    # One short run gains less from the optimising compiler and a parallel collector than they take from GCC.
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    # Without these, it begins with eight lines of warnings about Bazel's own code.
    "--enable-native-access=ALL-UNNAMED",
    "--sun-misc-unsafe-memory-access=allow",
]
BAZEL_OPTIONS = [
    "--curses=no",
    "--color=no",
    "--show_progress_rate_limit=10",
    # A sandbox takes time to stage torch's headers, and would hide a torch under /tmp.
    "--spawn_strategy=local",
]


class UnsupportedOperation(Exception):  # noqa: N818  PEP 517 names it.
    """Tells the build frontend that there is no source distribution."""


def get_requires_for_build_wheel(config_settings: object = None) -> list[str]:
    """The first hook that pip calls, and so the place to refuse before anything is downloaded."""
    provision.check_platform()
    destination.find()
    return []


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    """Always refuses."""
    raise UnsupportedOperation("npukit is built from its Git repository")


def _run_in_view(heading: str, command: list[str], variables: dict[str, str]) -> None:
    """Installers hide a build's output unless it fails, so a user at a terminal gets it there."""
    screen: TextIO
    with contextlib.ExitStack() as stack:
        try:
            screen = stack.enter_context(open("/dev/tty", "w", encoding="utf-8"))
        except OSError:
            screen = sys.stderr
        print(heading, file=screen, flush=True)
        process = subprocess.Popen(
            command, env=variables, stdout=PIPE, stderr=STDOUT, encoding="utf-8", errors="replace"
        )
        stack.enter_context(process)
        assert process.stdout
        lines = []
        for line in process.stdout:
            print(line, end="", file=screen, flush=True)
            lines.append(line)
    if process.returncode != 0:
        unseen = [] if screen is sys.stderr else lines
        sys.exit("".join(unseen) + "npukit's build failed, for the reason above.")


def build_wheel(wheel_directory: str, config_settings: object = None, metadata_directory: str | None = None) -> str:
    """Builds the wheel of all components into `wheel_directory`, and returns its file name."""
    provision.check_platform()
    pair, torch_parent = destination.find()
    variables = destination.unisolated_variables()
    variables["NPUKIT_PAIR"] = pair.name
    variables["_NPUKIT_TORCH_PARENT"] = str(torch_parent or "")
    origin = f"in {torch_parent}" if torch_parent else "(none is installed)"
    heading = f"npukit: building for Python {pair.python} and torch {pair.torch} {origin}. It takes some minutes."
    # Leave no server or output tree behind; the disk cache makes reruns quick.
    with tempfile.TemporaryDirectory() as scratch:
        bazel = [sys.executable, "tools/bazel", "--batch", f"--output_base={scratch}/base"]
        bazel += [f"--host_jvm_args={option}" for option in JAVA_OPTIONS]
        build = [*bazel, "build", *BAZEL_OPTIONS, f"--symlink_prefix={scratch}/", "//:wheel"]
        _run_in_view(heading, build, variables)
        (wheel,) = Path(scratch, "bin").glob("*.whl")
        shutil.copyfile(wheel, Path(wheel_directory, wheel.name))
        return wheel.name
