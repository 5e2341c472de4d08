"""Fills a folder with what check.py needs where there is no network: npukit, what its tests import, and C++ tests."""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

sys.dont_write_bytecode = True
ROOT = Path(__file__).resolve().parents[2]
sys.path[:0] = [str(ROOT / "tools/toolchain"), str(ROOT / "tools/hardware_check")]
import pairs
import parts
import provision

BAZEL = [sys.executable, str(ROOT / "tools/bazel")]
# With all that they need, and without torch's own dependencies. The tests' list of requirements has their versions.
HELPERS = {"bazel-runfiles", "expecttest", "iniconfig", "numpy", "packaging", "pluggy", "pygments", "pytest"}
HELPERS |= {"exceptiongroup", "tomli"}  # For Python 3.10.


def build(pair: pairs.Pair) -> list[Path]:
    """The wheel, and the programs of the C++ tests."""
    flag = f"--repo_env=NPUKIT_PAIR={pair.name}"
    targets = ["//:wheel", *parts.CUDA_TESTS]
    subprocess.run([*BAZEL, "build", flag, *targets], cwd=ROOT, check=True)
    query = [*BAZEL, "cquery", flag, "--output=files", f"config(set({' '.join(targets)}), target)"]
    return [ROOT / line for line in subprocess.check_output(query, cwd=ROOT, text=True).splitlines()]


def download_helpers(pair: pairs.Pair, folder: Path) -> None:
    """The pair's own Python runs pip, which chooses by the interpreter that it runs on."""
    pins = [line for line in provision.REQUIREMENTS.read_text().splitlines() if line.partition("==")[0] in HELPERS]
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run([provision.conda(f"python{pair.python}") / "bin/python3", "-m", "venv", scratch], check=True)
        options = ["--quiet", "--disable-pip-version-check", "--only-binary=:all:", "--no-deps", f"--dest={folder}"]
        subprocess.run([Path(scratch, "bin/python3"), "-m", "pip", "download", *options, *pins], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="a new or empty one")
    parser.add_argument(
        "--pair",
        default=os.environ.get("NPUKIT_PAIR", ""),
        help=f"its Python and torch, such as py3.12-torch2.11 (default: NPUKIT_PAIR, or {pairs.DEFAULT.name})",
    )
    options = parser.parse_args()
    pair = pairs.parse(options.pair)
    folder = options.folder.absolute()
    if any(folder.glob("*.whl")):
        sys.exit(f"pack.py: {folder} holds wheels already. Delete them, or name another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        built = build(pair)
        download_helpers(pair, folder)
        for file in built:
            shutil.copyfile(file, folder / file.name)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"pack.py: {error}")
    size = sum(path.stat().st_size for path in folder.iterdir())
    print(f"{folder} holds {size / (1 << 20):.1f} MiB, for Python {pair.python} and torch {pair.torch}.")


if __name__ == "__main__":
    main()
