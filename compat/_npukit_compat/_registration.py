"""This package's entry points. `npukit run` imports them too, so importing this module must not import torch."""

import importlib
import os
import sys
import warnings
from pathlib import Path

from _npukit_compat import location


def _describe_original(file: Path) -> str:
    return (
        f"The original torch_npu is installed, at {file.parent}, so npukit's stays out of the way. "
        "Uninstall it to use npukit's."
    )


def register() -> None:
    """For `import npukit`: imports our `torch_npu` if it is on the path, as the original would be with torch."""
    file = location.importable()
    if file is None:
        return
    if location.is_ours(file):
        importlib.import_module("torch_npu")
    elif location.TOP_LEVEL_MODULE.exists():
        warnings.warn(_describe_original(file), stacklevel=1)


def autoload() -> None:
    """For `import torch`: does the same. Only the wheel npukit-compat asks for this, as installing it is a choice."""
    if sys.modules.get("npukit") or os.environ.get("NPUKIT_DRIVER"):  # Core then calls `register`.
        return
    try:
        register()
    except Exception as error:  # It would make `import torch` fail.
        warnings.warn(f"npukit did not load: {error}", stacklevel=1)


def offer_torch_npu() -> None:
    """For `npukit run`: puts our `torch_npu` on PYTHONPATH, where child processes find it too."""
    file = location.importable()
    if file is None:
        paths = [os.environ.get("PYTHONPATH"), str(location.FOLDER)]
        os.environ["PYTHONPATH"] = os.pathsep.join(path for path in paths if path)
    elif not location.is_ours(file):
        print(f"npukit: {_describe_original(file)}", file=sys.stderr)
