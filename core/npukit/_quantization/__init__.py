"""Quantised layers: the ops of torch, torchao and bitsandbytes, over the named kernels for them."""

import sys

from npukit._quantization import aten_ops, bitsandbytes_backend, definitions, npu_ops, torchao_layers


def register() -> None:
    """Registers the ops, and prepares for the libraries without importing them."""
    definitions.register()
    aten_ops.register()
    npu_ops.register()
    torchao_layers.register()
    if "bitsandbytes.backends.default.ops" in sys.modules:  # It has called its entry points already.
        bitsandbytes_backend.register()
