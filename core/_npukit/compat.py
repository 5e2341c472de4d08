"""Where `torch_npu` is, and whose. This imports neither it nor torch."""

import importlib
import warnings
from importlib.util import find_spec
from pathlib import Path

THEIRS = "The original torch_npu is installed, at {}, so npukit's stays out of the way. Uninstall it to use npukit's."


def folder() -> Path | None:
    """Ours is in this folder, if it is installed."""
    spec = find_spec("_npukit_compat")
    return Path(spec.origin).with_name("path") if spec and spec.origin else None


def importable() -> Path | None:
    """The file that `import torch_npu` runs."""
    spec = find_spec("torch_npu")
    return Path(spec.origin) if spec and spec.origin else None


def is_ours(file: Path) -> bool:
    return "_npukit_compat" in file.parts or (file.name == "torch_npu.py" and folder() is not None)


def load() -> None:
    """Imports our `torch_npu` if it is on the path, as the original would be with torch."""
    if not (file := importable()) or not (ours := folder()):
        return
    if is_ours(file):
        importlib.import_module("torch_npu")
    elif (ours.parents[1] / "torch_npu.py").exists():
        warnings.warn(THEIRS.format(file.parent), stacklevel=1)
