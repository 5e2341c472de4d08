"""Refuses any core but the one that this package was built with.

The extension module is compiled against the runtime's C++ class layouts. With another core it would corrupt memory.
"""

from _npukit import version as installed
from npukit import _components
from npukit.distributed import _built_with

ADVICE = "Install both wheels from one build"


def check() -> None:
    """Raises ImportError unless the installed core has the same version and runtime headers, and torch is the same."""
    if installed.VERSION != _built_with.VERSION:
        raise ImportError(
            f"npukit-distributed needs npukit-core=={_built_with.VERSION}, but {installed.VERSION} is installed. "
            f"{ADVICE}"
        )
    digest = getattr(installed, "RUNTIME_DIGEST", "none")
    if digest != _built_with.RUNTIME_DIGEST:
        raise ImportError(
            f"npukit-distributed was built with another build of npukit-core {installed.VERSION}: it needs the runtime "
            f"digest {_built_with.RUNTIME_DIGEST}, but the installed core has {digest}. {ADVICE}"
        )
    _components.check_torch("npukit-distributed", _built_with.TORCH_VERSION)
