"""Turns GCC's commands into the translation units that clang-tidy must parse to see some chosen files."""

from __future__ import annotations

import functools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import provision

# Flags that only name outputs, that are the build's to enforce, or that clang does not have.
DROPPED_PREFIXES = ("-MD", "-frandom-seed=", "-W", "--param=", "-fno-canonical-system-headers", "-mstringop-strategy=")
DROPPED_WITH_VALUE = ("-MF", "-c", "-o")


@dataclass(frozen=True)
class Unit:
    directory: Path
    source: str
    flags: tuple[str, ...]
    # The source and all that it includes. Those below `directory` are relative to it, so checkouts share results.
    inputs: frozenset[str]
    # Those of them whose diagnostics are shown.
    checked: frozenset[str] = frozenset()


def tool(name: str) -> Path:
    return provision.conda("clang-tidy") / "bin" / name


@functools.cache
def _gcc_directory(gcc: str) -> Path:
    libgcc = subprocess.check_output([gcc, "-print-libgcc-file-name"], text=True)
    return Path(libgcc.strip()).resolve().parent


def _clang_flags(command: list[str]) -> tuple[str, ...]:
    # So that clang reads the same libstdc++.
    flags = [f"--gcc-install-dir={_gcc_directory(command[0])}"]
    arguments = iter(command[1:])
    for argument in arguments:
        if argument in DROPPED_WITH_VALUE:
            next(arguments)
        elif not argument.startswith(DROPPED_PREFIXES):
            flags.append(argument)
    return tuple(flags)


def scan(directory: Path, commands: dict[str, list[str]]) -> list[Unit]:
    """Finds what each source includes."""
    flags = {source: _clang_flags(command) for source, command in commands.items()}
    clang = str(tool("clang-22"))
    database = [
        {"directory": str(directory), "file": source, "arguments": [clang, *flags[source], "-c", source]}
        for source in commands
    ]
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(database, file)
        file.flush()
        options = [f"--compilation-database={file.name}", "--format=experimental-full"]
        result = subprocess.run([tool("clang-scan-deps"), *options], stdout=subprocess.PIPE)
    if result.returncode != 0:
        sys.exit("lint: clang cannot preprocess the sources above. A flag of GCC's alone goes in DROPPED_PREFIXES.")

    def relative(path: str) -> str:
        return os.path.normpath(path).removeprefix(f"{directory}/")

    units = []
    for entry in json.loads(result.stdout)["translation-units"]:
        found = entry["commands"][0]
        source = relative(found["input-file"])
        units.append(Unit(directory, source, flags[source], frozenset(map(relative, found["file-deps"]))))
    return units


def choose(units: list[Unit], files: Collection[str]) -> list[Unit]:
    """The units of the sources among `files`, and for each header that none of them has, the smallest that has it."""
    candidates = [unit for unit in units if unit.source.endswith(".cc")]
    candidates.sort(key=lambda unit: (len(unit.inputs), unit.source))
    chosen = [unit for unit in candidates if unit.source in files]
    unseen = set(files).difference(*(unit.inputs for unit in chosen))
    for unit in candidates:
        if unseen & unit.inputs:
            chosen.append(unit)
            unseen -= unit.inputs
    return [replace(unit, checked=unit.inputs.intersection(files)) for unit in chosen]


def check_compiled(units: list[Unit], files: Collection[str]) -> bool:
    """Prints each of `files` that no unit has, and returns whether there was none."""
    unused = set(files).difference(*(unit.inputs for unit in units))
    for name in sorted(unused):
        print(f"{name}: no Bazel target compiles or includes it, so clang-tidy has no flags for it.")
    return not unused
