"""The `torch.backends` entry point, which every `import torch` calls."""

import os
import warnings


def autoload() -> None:
    # A registered accelerator changes programs that only use the CPU, so installing npukit must not register it.
    if not os.environ.get("NPUKIT_DRIVER"):
        return
    try:
        import npukit  # noqa: F401
    except Exception as error:  # It would make `import torch` fail.
        warnings.warn(f"NPUKIT_DRIVER is set, but npukit did not load: {error}", stacklevel=1)
