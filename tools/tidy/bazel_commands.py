"""How Bazel compiles each C and C++ source of this workspace."""

from __future__ import annotations

import json
import subprocess
import sys
from pathlib import Path

BAZEL = [sys.executable, str(Path(__file__).resolve().parents[1] / "bazel")]
# A target's sources and headers, generated or not, with nothing compiled.
PREREQUISITES = "--output_groups=compilation_prerequisites_INTERNAL_"


def _bazel(*arguments: str) -> str:
    result = subprocess.run([*BAZEL, *arguments], capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"{result.stderr}lint: clang-tidy takes its flags from Bazel, and `bazel {arguments[0]}` failed.")
    return result.stdout


def prepare() -> tuple[Path, dict[str, list[str]]]:
    """Builds the generated headers, and returns the directory that the compiler runs in, and each source's command."""
    # With the targets tagged `manual`, which give flags to a source that only a test compiles.
    options = ["--build_manual_tests", "--output=jsonproto", "--include_artifacts=false"]
    graph = json.loads(_bazel("aquery", *options, "mnemonic(CppCompile, //...)"))
    labels = {target["id"]: target["label"] for target in graph["targets"]}
    commands: dict[str, list[str]] = {}
    targets = set()
    for action in graph["actions"]:
        command = action["arguments"]
        if any(argument.startswith("-fsanitize=") for argument in command):
            continue
        source = command[command.index("-c") + 1]
        # The least, so that a source that several targets compile always gets the same one.
        commands[source] = min(command, commands.get(source, command))
        targets.add(labels[action["targetId"]])
    _bazel("build", PREREQUISITES, *sorted(targets))
    return Path(_bazel("info", "execution_root").strip()), commands
