"""Writes a reproducible wheel whose libraries find each other once installed."""

import argparse
import base64
import hashlib
import os
import re
import subprocess
import tempfile
import zipfile
from pathlib import Path

LIBRARY_DIRS = ["_npukit/lib", "torch/lib"]
# What manylinux_2_28 allows.
NEWEST = {"GLIBC": "2.28", "GLIBCXX": "3.4.24", "CXXABI": "1.3.11", "GCC": "7.0.0"}


def check_symbol_versions(source: str, readelf: Path) -> None:
    """Exits if the library needs a newer glibc, libstdc++ or libgcc than the wheel's tag allows."""

    def key(version: str) -> list[int]:
        return [int(part) for part in version.split(".")]

    needs = subprocess.check_output([readelf, "--version-info", "--wide", source], text=True)
    for family, version in re.findall(rf"Name: ({'|'.join(NEWEST)})_([\d.]+)", needs):
        if key(version) > key(NEWEST[family]):
            raise SystemExit(f"{source} needs {family}_{version}; see cxx_compat.cc and backports.cc")


def relocate(source: str, name: str, args: argparse.Namespace) -> bytes:
    """Returns the library's bytes, with an RPATH for its place in site-packages."""
    check_symbol_versions(source, args.readelf)
    rpath = ":".join(f"$ORIGIN/{os.path.relpath(d, os.path.dirname(name))}" for d in LIBRARY_DIRS)
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch, "library.so")
        copy.write_bytes(Path(source).read_bytes())
        subprocess.run([args.patchelf, "--set-rpath", rpath, copy], check=True)
        return copy.read_bytes()


def record_line(name: str, data: bytes) -> str:
    """A file's line in RECORD."""
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(data)}\n"


def metadata(distribution: str, version: str, args: argparse.Namespace) -> str:
    """The text of METADATA."""
    lines = ["Metadata-Version: 2.4", f"Name: {distribution.replace('_', '-')}", f"Version: {version}"]
    lines += [f"Summary: {args.summary}", f"Requires-Python: {args.requires_python}"]
    lines += ["Description-Content-Type: text/markdown"]
    lines += [f"License-File: {name}" for name in dict.fromkeys(name for _, name in args.license)]
    lines += [f"Requires-Dist: {requirement}" for requirement in dict.fromkeys(args.requires)]
    lines += [f"Provides-Extra: {extra}" for extra in dict(args.extra)]
    lines += [f'Requires-Dist: {requirement}; extra == "{extra}"' for extra, requirement in args.extra]
    return "\n".join([*lines, "", args.readme.read_text(encoding="utf-8")])


def entry_points(args: argparse.Namespace) -> str:
    """The text of entry_points.txt."""
    return "".join(
        f"[{section}]\n" + "".join(f"{line}\n" for group, line in args.entry_point if group == section)
        for section in dict(args.entry_point)
    )


def main() -> None:
    """Writes the wheel that the command line describes."""
    parser = argparse.ArgumentParser(description=__doc__)
    for flag in ("--output", "--readme", "--patchelf", "--readelf"):
        parser.add_argument(flag, type=Path, required=True)
    parser.add_argument("--summary", required=True)
    parser.add_argument("--requires-python", required=True)
    parser.add_argument("--requires", action="append", default=[])
    pairs = {"--file": "INSTALLED_AS", "--license": "INSTALLED_AS", "--extra": "REQUIREMENT", "--entry-point": "LINE"}
    for flag, second in pairs.items():
        parser.add_argument(flag, nargs=2, action="append", default=[], metavar=("NAME", second))
    args = parser.parse_args()

    files = {
        name: relocate(source, name, args) if name.endswith(".so") else Path(source).read_bytes()
        for source, name in args.file
    }
    distribution, version, tag = args.output.stem.split("-", 2)
    info = f"{distribution}-{version}.dist-info"
    files |= {f"{info}/licenses/{name}": Path(source).read_bytes() for source, name in args.license}
    files[f"{info}/METADATA"] = metadata(distribution, version, args).encode()
    files[f"{info}/entry_points.txt"] = entry_points(args).encode()
    # Pure wheels too: they share folders with the others, and some systems keep the two kinds apart.
    files[f"{info}/WHEEL"] = f"Wheel-Version: 1.0\nGenerator: npukit\nRoot-Is-Purelib: false\nTag: {tag}\n".encode()
    record = "".join(record_line(*item) for item in files.items()) + f"{info}/RECORD,,\n"
    files[f"{info}/RECORD"] = record.encode()

    with zipfile.ZipFile(args.output, "w") as wheel:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name)  # Fixed timestamp.
            entry.external_attr = 0o100644 << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    main()
