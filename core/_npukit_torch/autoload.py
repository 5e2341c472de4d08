"""The entry points that every `import torch` and every `import bitsandbytes` calls."""

import importlib
import os
import sys
import warnings

from _npukit import affinity


def autoload() -> None:
    """Registers the device if NPUKIT_DRIVER is set. A failure is only a warning."""
    if sys.modules.get("npukit"):  # It is what imports torch, and it goes on from there.
        return
    try:
        affinity.tell_children()  # This may be torchrun, whose ranks use the device.
        # A registered accelerator changes programs that only use the CPU, so installing npukit must not register it.
        if os.environ.get("NPUKIT_DRIVER"):
            import npukit  # noqa: F401
    except Exception as error:  # It would make `import torch` fail.
        warnings.warn(f"npukit did not load: {error}", stacklevel=1)


def serve_bitsandbytes() -> None:
    """For `import bitsandbytes`: registers the npu kernels. If npukit is imported later, it registers them itself."""
    if "npukit._quantization" in sys.modules:
        importlib.import_module("npukit._quantization.bitsandbytes_backend").register()
