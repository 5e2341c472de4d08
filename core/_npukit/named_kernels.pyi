from collections.abc import Callable
from typing import Any

# Each named kernel once, whatever its versions.
NAMES: tuple[str, ...]
# A kernel, the ATen ops that ask for it, and a function of torch.nn.functional and a tensor that runs one of them.
CALLERS: tuple[tuple[str, tuple[str, ...], Callable[[Any, Any], Any]], ...]
