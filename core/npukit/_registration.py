"""Claims torch's PrivateUse1 device."""

import atexit
import importlib
import os
import sys

import torch
from torch.utils import backend_registration

from _npukit import affinity
from _npukit.version import TORCH_VERSION


def register() -> None:
    if torch.__version__.partition("+")[0] != TORCH_VERSION:
        raise ImportError(
            f"This npukit is built for torch {TORCH_VERSION}, but {torch.__version__} is installed. "
            f"Run: pip install torch=={TORCH_VERSION}"
        )
    if (holder := torch._C._get_privateuse1_backend_name()) != "privateuseone":
        raise ImportError(
            f'npukit cannot register: torch has one slot for a device plug-in, and "{holder}" holds it. '
            "Uninstall that plug-in, or set TORCH_DEVICE_BACKEND_AUTOLOAD=0 and do not import it."
        )
    affinity.tell_children()
    # Torch fails on a device that has its name before it has its C++ hooks.
    importlib.import_module("npukit._C")
    backend_registration.rename_privateuse1_backend("npu")
    module = importlib.import_module("npukit._npu")
    torch._register_device_module("npu", module)
    for name in ("graphs", "memory", "random", "streams"):
        sys.modules[f"torch.npu.{name}"] = getattr(module, name)
    importlib.import_module("npukit._decompositions")
    for name in ("_dlpack", "_exit", "_nested", "_sharing"):
        importlib.import_module(f"npukit.{name}").register()
    backend_registration.generate_methods_for_privateuse1_backend(for_storage=True)
    if os.environ.get("NPUKIT_SANITIZER", "").strip() == "1":
        importlib.import_module("npukit._C").watch_pinned_memory()
    if os.environ.get("NPUKIT_REPORT", "").strip() == "1":
        atexit.register(importlib.import_module("_npukit.report").show)
    importlib.import_module("npukit._components").load()
