"""The `torch.backends` entry point, which every `import torch` calls."""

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
