"""Torch's dtypes, as programs see them."""

import torch

from _npukit import vm

# By their names in a program.
DTYPES: dict[str, torch.dtype] = {name: getattr(torch, name) for name in vm.VALUE_TYPES}
# What each dtype that a driver may have is computed in.
VALUE_TYPES = {DTYPES[name]: DTYPES[wide] for name, wide in vm.VALUE_TYPES.items()}


def name_of(dtype: torch.dtype) -> str:
    """Without the prefix, as in "float32"."""
    return str(dtype).removeprefix("torch.")


def value_type(dtype: torch.dtype) -> torch.dtype:
    """What a dtype is computed in, also if no driver has it."""
    if dtype in VALUE_TYPES:
        return VALUE_TYPES[dtype]
    if dtype.is_complex:  # Only ever copied, where Inductor wants other strides.
        return dtype
    return torch.float32 if dtype.is_floating_point else torch.int64


def instruction_dtype(dtype: torch.dtype) -> str:
    """The dtype's name in an instruction. One that no driver has gets a stand-in, and its loop runs unfused."""
    if dtype in VALUE_TYPES:
        return name_of(dtype)
    return "float32" if dtype.is_floating_point else "int64"
