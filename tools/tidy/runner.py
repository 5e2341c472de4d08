"""Runs clang-tidy on translation units in parallel, and skips those that have passed as they are."""

from __future__ import annotations

import functools
import hashlib
import json
import os
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.tidy.units import Unit, tool

CONFIG = Path(__file__).resolve().parents[2] / ".clang-tidy"
# These change neither behaviour nor any declaration that another file uses.
SAFE_FIXES = ("readability-braces-around-statements", "readability-isolate-declaration")
DIAGNOSTIC_START = re.compile(r"^(?=(?:\S+:\d+:\d+: )?(?:error|warning): )", re.MULTILINE)


def _options(unit: Unit) -> list[str]:
    # Unlike the filter of headers, that of lines also hides an exempt source that is parsed for a header's sake.
    shown = json.dumps([{"name": name} for name in sorted(unit.checked)])
    options = ["--quiet", "--experimental-custom-checks", "--header-filter=.*", f"--line-filter={shown}"]
    return [*options, unit.source, "--", *unit.flags]


def _run(unit: Unit, *options: str) -> subprocess.CompletedProcess[str]:
    command = [str(tool("clang-tidy")), f"--config-file={CONFIG}", *options, *_options(unit)]
    return subprocess.run(command, cwd=unit.directory, capture_output=True, text=True)


def _pending(units: list[Unit], cache: Path) -> dict[Unit, Path]:
    """The units that have not passed, largest first, each with the file that will record its pass."""

    @functools.cache
    def digest(path: Path) -> str:
        return hashlib.sha256(path.read_bytes()).hexdigest()

    # The tool's path holds the hash of its lock file.
    common = [str(tool("clang-tidy")), digest(CONFIG)]
    pending = {}
    for unit in sorted(units, key=lambda unit: -len(unit.inputs)):
        contents = {name: digest(unit.directory / name) for name in unit.inputs}
        key = json.dumps([common, _options(unit), contents], sort_keys=True)
        record = cache / hashlib.sha256(key.encode()).hexdigest()
        if not record.exists():
            pending[unit] = record
    return pending


def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(len(os.sched_getaffinity(0)))


def _diagnostics(unit: Unit, output: str) -> list[str]:
    relative = re.sub(rf"^({re.escape(str(unit.directory))}/)?(\./)?", "", output, flags=re.MULTILINE)
    return DIAGNOSTIC_START.split(relative)


def check(units: list[Unit], cache: Path) -> bool:
    """Prints each diagnostic once, and returns whether there was none."""
    cache.mkdir(parents=True, exist_ok=True)
    pending = _pending(units, cache)
    printed = set()
    failures = 0
    with _pool() as pool:
        for unit, result in zip(pending, pool.map(_run, pending), strict=True):
            if result.returncode == 0 and not result.stdout:
                pending[unit].touch()
                continue
            failures += 1
            # A crash or a bad configuration leaves no diagnostic.
            output = result.stdout or f"{unit.source}: clang-tidy exited with {result.returncode}\n{result.stderr}"
            for diagnostic in _diagnostics(unit, output):
                if diagnostic not in printed:
                    printed.add(diagnostic)
                    print(diagnostic, end="", flush=True)
    print(f"clang-tidy: {len(units)} translation units, {len(units) - len(pending)} cached, {failures} failed")
    return failures == 0


def fix(units: list[Unit], cache: Path) -> None:
    """Applies SAFE_FIXES. They are gathered first, since several units may include one header."""
    checks = ",".join(["-*", *SAFE_FIXES])
    with tempfile.TemporaryDirectory() as folder:

        def export(number: int, unit: Unit) -> None:
            _run(unit, f"--checks={checks}", f"--export-fixes={folder}/{number}.yaml")

        pending = _pending(units, cache)
        with _pool() as pool:
            list(pool.map(export, range(len(pending)), pending))
        # What cannot be applied is reported by the check that follows.
        subprocess.run([tool("clang-apply-replacements"), "--ignore-insert-conflict", folder])
