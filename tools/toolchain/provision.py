"""Provisions the pinned toolchain into the user's cache directory.

    provision.py conda [NAME]   print the prefix of one of ENVIRONMENTS, installing it if needed
    provision.py venv           print the Python environment, installing it if needed
    provision.py lock [NAME]    solve one of ENVIRONMENTS again, and rewrite NAME.lock

Each directory is named after a hash of its lock file, so checkouts share it.
"""

from __future__ import annotations

import asyncio
import hashlib
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
REQUIREMENTS = HERE / "requirements.txt"
RATTLER = "py-rattler==0.30.0"
CHANNELS = ["conda-forge"]
SUBDIRS = ["linux-64", "noarch"]
ENVIRONMENTS = {
    # Only tools/lint needs this one. clang-22 has the compiler's own headers, such as <stddef.h>.
    "clang-tidy": ["clang-22", "clang-tools 22.*", "libclang13 22.*"],
    "conda": [
        "bazel ==7.7.1",
        "buildifier",
        "doctest",
        "gxx_impl_linux-64 13.*",
        "libhwy ==1.4.0",
        "onednn ==3.13.4 threadpool_*",
        "patchelf",
        "python 3.11.*",
        "sysroot_linux-64 ==2.28",
    ],
    "opencl": ["clblast", "opencl-headers"],
    # Only tests need this one, which is large.
    "pocl": ["ocl-icd", "pocl-cpu 7.*"],
    # For its one header, which the driver kit ships.
    "xxhash": ["xxhash"],
}


def check_platform() -> None:
    system, machine, (libc, version) = platform.system(), platform.machine(), platform.libc_ver()
    if (system, machine) != ("Linux", "x86_64"):
        sys.exit(f"npukit builds only for Linux on x86-64, and this is {system} on {machine}.")
    found = f"{libc} {version}".strip() or "another C library"
    if libc != "glibc" or [int(part) for part in version.split(".")[:2]] < [2, 35]:
        sys.exit(f"npukit needs glibc 2.35 or newer, and this system has {found}.")


def cache_root() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("NPUKIT_CACHE") or Path(base, "npukit")).resolve()


def _ensure(name: str, key: bytes, install: Callable[[Path], None]) -> Path:
    """Runs install(path) once per key, even if callers race or are interrupted."""
    import fcntl  # Here, so that Windows gets as far as check_platform.

    path = cache_root() / f"{name}-{hashlib.sha256(key).hexdigest()[:12]}"
    done = path / ".complete"
    if not done.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(f"{path}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not done.exists():
                print(f"npukit: installing {path}", file=sys.stderr)
                shutil.rmtree(path, ignore_errors=True)
                install(path)
                done.touch()
    return path


def _pip_install(python: str | Path, *args: str | Path) -> None:
    command = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--only-binary=:all:"]
    subprocess.run([*command, *args], check=True, stdout=sys.stderr)


def _import_rattler() -> Any:
    path = _ensure("rattler", RATTLER.encode(), lambda p: _pip_install(sys.executable, "--target", p, RATTLER))
    sys.path.insert(0, str(path))
    import rattler

    return rattler


async def _install_conda(pinned: Path, prefix: Path) -> None:
    rattler = _import_rattler()
    pins = [line.split() for line in pinned.read_text().splitlines() if not line.startswith("#")]
    specs = [f"{name} =={version} {build}" for name, version, build, _ in pins]
    downloads = cache_root() / "downloads"
    found = await rattler.Gateway(cache_dir=downloads).query(CHANNELS, SUBDIRS, specs, recursive=False)
    by_hash = {record.sha256.hex(): record for subdir in found for record in subdir}
    if missing := [name for name, _, _, sha256 in pins if sha256 not in by_hash]:
        sys.exit(f"npukit: no package matches the pinned sha256 of: {', '.join(missing)}")
    records = [by_hash[sha256] for *_, sha256 in pins]
    await rattler.install(records, prefix, cache_dir=downloads, show_progress=False)
    # Installing leaves these out, and a wheel that holds a package's library has to hold its licence.
    for name, version, build, _ in pins:
        if (licences := downloads / f"{name}-{version}-{build}" / "info/licenses").is_dir():
            shutil.copytree(licences, prefix / "licenses" / name)


def conda(name: str = "conda") -> Path:
    check_platform()
    pinned = HERE / f"{name}.lock"
    return _ensure(name, pinned.read_bytes(), lambda p: asyncio.run(_install_conda(pinned, p)))


def venv() -> Path:
    def install(path: Path) -> None:
        subprocess.run([conda() / "bin/python3", "-m", "venv", path], check=True)
        _pip_install(path / "bin/python3", "--requirement", REQUIREMENTS)

    return _ensure("venv", (HERE / "conda.lock").read_bytes() + REQUIREMENTS.read_bytes(), install)


def lock(environment: str = "conda") -> Path:
    rattler = _import_rattler()
    host = [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0"))
        for name, version in [("__glibc", "2.28"), ("__linux", "4.18"), ("__unix", "0")]
    ]
    records = asyncio.run(rattler.solve(CHANNELS, ENVIRONMENTS[environment], platforms=SUBDIRS, virtual_packages=host))
    lines = sorted(f"{r.name.normalized} {r.version} {r.build} {r.sha256.hex()}\n" for r in records)
    pinned = HERE / f"{environment}.lock"
    pinned.write_text("# Written by `provision.py lock`: name version build sha256\n" + "".join(lines))
    return pinned


if __name__ == "__main__":
    commands: dict[str, Callable[..., Path]] = {"conda": conda, "venv": venv, "lock": lock}
    print(commands[sys.argv[1]](*sys.argv[2:]))
