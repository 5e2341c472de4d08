"""Runs a program as eager ops, an instruction at a time, on any device.

It serves loops that no program can be, programs that the driver declines, and the CPU's loops in a graph of ours.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from _npukit import runtime, vm
from npukit.inductor._dtypes import DTYPES, VALUE_TYPES, value_type
from npukit.inductor._emitting import CONVERSION, Function

WORD = 2**32 - 1
INTEGERS_BY_SIZE = {dtype.itemsize: dtype for dtype in (torch.int8, torch.int16, torch.int32, torch.int64)}


def _indexable(x: Tensor) -> Tensor:
    """Torch cannot gather or scatter dtypes such as float8 and uint16, so those move as integers."""
    return x if x.dtype in VALUE_TYPES or x.is_complex() else x.view(INTEGERS_BY_SIZE[x.itemsize])


def _philox(seed: Tensor, offset: Tensor, index: Tensor) -> Tensor:
    def halves(x: Tensor) -> list[Tensor]:
        return [x & WORD, (x >> 32) & WORD]

    key, words = halves(seed), halves(offset) + halves(index >> 2)
    for _ in range(10):
        (low0, high0), (low2, high2) = halves(words[0] * 0xD2511F53), halves(words[2] * 0xCD9E8D57)
        words = [high2 ^ words[1] ^ key[0], low2, high0 ^ words[3] ^ key[1], low0]
        key = [(key[0] + 0x9E3779B9) & WORD, (key[1] + 0xBB67AE85) & WORD]
    return functools.reduce(torch.add, (word * ((index & 3) == i) for i, word in enumerate(words))).int()


def _parity(x: Tensor, dim: int) -> Tensor:
    bits = (((x.long() >> bit) & 1).sum(dim) % 2 << bit for bit in range(64))
    return functools.reduce(torch.bitwise_or, bits)


# Those that torch does not have under the same name.
FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(torch, f"bitwise_{name}") for name in ("and", "or", "xor", "not")},
    "div": lambda a, b: torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc"),
    "rem": torch.fmod,
    "fma": lambda a, b, c: a * b + c,
    "min": torch.minimum,
    "max": torch.maximum,
    "shl": torch.bitwise_left_shift,
    "shr": torch.bitwise_right_shift,
    "select": torch.where,
    "cast": lambda x: x,
    CONVERSION: lambda x: x,
    "philox": _philox,
    "mantissa": lambda x: x.frexp()[0],
    "exponent": lambda x: x.frexp()[1],
    "polygamma": lambda order, x: torch.polygamma(int(order), x),
}
COMBINES: dict[str, Callable[[Tensor, int], Tensor]] = {
    "sum": torch.sum,
    "product": torch.prod,
    "least": torch.amin,
    "greatest": torch.amax,
    "parity": _parity,
}


def _function_named(name: str) -> Callable[..., Tensor]:
    function: Callable[..., Tensor] = FUNCTIONS.get(name) or getattr(torch, name, None) or getattr(torch.special, name)
    return function


def _as_value(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Rounded to `dtype`, in the type that it is computed in."""
    return x.to(dtype).to(value_type(dtype))


def _is_view(steps: Sequence[int], offset: Tensor | None, predicate: Tensor | None) -> bool:
    return offset is None and predicate is None and min(steps) >= 0


def _last_uses(instructions: Sequence[vm.Instruction]) -> list[list[int]]:
    """For each instruction, the values that no later one needs."""
    last_use = list(range(len(instructions)))
    for position, instruction in enumerate(instructions):
        for value in instruction.args:
            if value is not None:
                last_use[value] = position
    finished: list[list[int]] = [[] for _ in instructions]
    for value, position in enumerate(last_use):
        finished[position].append(value)
    return finished


class Unfused:
    """Takes the arguments of a program. With a name, each call is counted as a launch of "unfused_..."."""

    def __init__(
        self,
        name: str | None,
        device: torch.device,
        program: vm.Program,
        messages: Sequence[str],
        functions: Sequence[Function],
    ) -> None:
        self.name = name
        self.device = device
        self.messages = messages
        self.functions = functions
        self.instructions = program.instructions()
        self.last_uses = _last_uses(self.instructions)

    def __call__(self, *arguments: Any) -> None:
        if 0 in arguments[1]:
            return
        if self.name:
            runtime.count_launch(f"un{self.name}")
        launch = _Launch(self, *arguments)
        with torch.no_grad(), torch._C._DisableAutocast():
            for position, instruction in enumerate(self.instructions):
                launch.values[position] = launch.run(instruction)
                for value in self.last_uses[position]:
                    del launch.values[value]


class _Launch:
    """Values have no dimension, or all of the launch's, with a size of 1 in those that they do not depend on."""

    def __init__(self, loop: Unfused, tensors: Any, parallel: Any, reduced: Any, maps: Any, scalars: Any) -> None:
        self.loop = loop
        self.tensors = tensors
        self.parallel = parallel
        self.reduced = reduced
        self.maps = maps
        self.scalars = scalars
        self.values: dict[int, Any] = {}

    def run(self, instruction: vm.Instruction) -> Tensor | None:
        op = instruction.op
        dtype = DTYPES[instruction.dtype]
        args: list[Any] = [None if value is None else self.values[value] for value in instruction.args]
        if op == "constant":
            return self._number(instruction.immediate, dtype)
        if op == "scalar":
            return self._number(self.scalars[instruction.slot], dtype)
        if op == "index":
            return self._index(self.maps[instruction.map], self.loop.device).to(dtype)
        if op == "load":
            loaded = self._load(instruction, *args[1:])
            wide = loaded.dtype if loaded.is_complex() else value_type(dtype)
            return loaded.to(self.loop.device, wide, copy=True)  # A store may change the place.
        if op in ("store", "atomic"):
            self._store(instruction, *args)
            return None
        if op == "assert":
            return torch._assert_async(args[0].all(), self.loop.messages[int(instruction.immediate)])
        if op == "check_index":
            return self._check(bool(instruction.mode), *args)
        operands: list[Tensor] = [arg for arg in args if arg is not None]
        if combine := instruction.combine:
            return self._reduce(combine, *operands).to(dtype)
        if op == "bitcast":
            return operands[0].view(dtype)
        if op == "call":
            return self._call(*self.loop.functions[instruction.slot], operands)
        result = _function_named(op)(*operands)
        return result if result.is_complex() else _as_value(result, dtype)  # A complex value's dtype is a stand-in.

    def _number(self, number: complex, dtype: torch.dtype) -> Tensor:
        if isinstance(number, complex):
            return torch.tensor(number, dtype=torch.complex128).to(self.loop.device)
        exact = torch.tensor(number, dtype=torch.float64 if dtype.is_floating_point else None)
        return exact.to(dtype).to(self.loop.device)

    def _call(self, name: str, dtype: torch.dtype, operands: list[Tensor]) -> Tensor:
        if name.startswith("view_"):
            return _as_value(operands[0].to(getattr(torch, name.removeprefix("view_"))).view(dtype), dtype)
        return _as_value(_function_named(name)(*operands), dtype)

    def _sizes(self, steps: Sequence[int]) -> list[int]:
        return [size if stride else 1 for size, stride in zip(self.parallel + self.reduced, steps[1:], strict=True)]

    def _index(self, steps: Sequence[int], device: torch.device) -> Tensor:
        sizes = self._sizes(steps)
        index = torch.full([1] * len(sizes), steps[0], device=device)
        for d, (size, stride) in enumerate(zip(sizes, steps[1:], strict=True)):
            if stride:
                index = index + (torch.arange(size, device=device) * stride).view(-1, *[1] * (len(sizes) - d - 1))
        return index

    def _view(self, tensor: Tensor, steps: Sequence[int]) -> Tensor:
        return tensor.as_strided(self._sizes(steps), steps[1:], tensor.storage_offset() + steps[0])

    def _places(self, tensor: Tensor, steps: Sequence[int], offset: Tensor | None) -> tuple[Tensor, Tensor]:
        """All that follows the tensor's first element, and the place of each point in that."""
        flat = tensor.as_strided([tensor.untyped_storage().nbytes() // tensor.itemsize - tensor.storage_offset()], [1])
        index = self._index(steps, tensor.device)
        if offset is not None:
            index = index + offset.to(tensor.device)
        return flat, index

    def _load(self, load: vm.Instruction, offset: Tensor | None, predicate: Tensor | None) -> Tensor:
        tensor: Tensor = self.tensors[load.slot]
        steps = self.maps[load.map]
        if _is_view(steps, offset, predicate):
            return self._view(tensor, steps)
        flat, index = self._places(tensor, steps, offset)
        flat = _indexable(flat)
        if predicate is None:
            return flat.take(index).view(tensor.dtype)
        enabled = predicate.to(tensor.device)
        taken = (flat if len(flat) else flat.new_zeros(1)).take(index * enabled)
        return taken.where(enabled, flat.new_zeros(())).view(tensor.dtype)

    def _store(self, store: vm.Instruction, value: Tensor, offset: Tensor | None, predicate: Tensor | None) -> None:
        tensor: Tensor = self.tensors[store.slot]
        steps = self.maps[store.map]
        if store.op == "store" and _is_view(steps, offset, predicate):
            view = self._view(tensor, steps)
            if torch.broadcast_shapes(view.shape, value.shape) == view.shape:
                view.copy_(value)
                return
        flat, index = self._places(tensor, steps, offset)
        sizes = (*self.parallel, *(self.reduced if store.scope == vm.Scope.ELEMENT else [1] * len(self.reduced)))
        enabled = ... if predicate is None else predicate.expand(sizes)
        index, value = (x.expand(sizes)[enabled].reshape(-1) for x in (index, _indexable(value.to(tensor.dtype))))
        _indexable(flat).index_put_((index,), value, accumulate=store.op == "atomic")

    def _check(self, allow_negative: bool, index: Tensor, size: Tensor, predicate: Tensor | None) -> Tensor:
        valid = (index >= (-size if allow_negative else 0)) & (index < size)
        enabled = torch.ones_like(valid) if predicate is None else predicate
        torch._assert_async((valid | ~enabled).all(), "An index is out of range in a compiled loop")
        return valid & enabled

    def _reduce(self, combine: str, *args: Tensor) -> Tensor:
        x, *index = (
            arg.expand(self.parallel + self.reduced).reshape(*self.parallel, math.prod(self.reduced)) for arg in args
        )
        result = COMBINES[combine](x, -1)
        if index:
            result = index[0].where((x == result[..., None]) | (x != x), 2**63 - 1).amin(-1)
        return result.view((*self.parallel, *[1] * len(self.reduced)))
