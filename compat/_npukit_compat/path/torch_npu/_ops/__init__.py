"""The custom ops. Each is written in ATen's, which give it its gradient, its fake kernel and its fusion."""

from torch_npu._ops import attention, experts, layers  # noqa: F401
from torch_npu._ops.registry import NAMES

__all__ = ["NAMES"]
