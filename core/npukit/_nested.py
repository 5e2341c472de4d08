"""Strided nested tensors: enough to make, move, take apart and send them.

These CPU kernels touch no element. They work on sizes, and call the dispatcher for the rest.
"""

import torch

from npukit._decompositions.registry import overload_named

ON_NESTED = """
    _nested_tensor_size _nested_tensor_strides _nested_tensor_storage_offsets values unbind.int select.int detach
    _to_copy clone copy_ empty_like is_same_size
"""

_library = torch.library.Library("aten", "IMPL")


def register() -> None:
    for name, source in [(name, "NestedTensor") for name in ON_NESTED.split()] + [("_nested_view_from_buffer", "")]:
        kernel = torch.library.get_kernel(op := overload_named(name), f"{source}CPU")
        _library.impl(op, kernel.call_boxed, f"{source}PrivateUse1", with_keyset=True)
