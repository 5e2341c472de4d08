"""Runs the text of a program as eager ops, an instruction at a time, on any device.

It serves loops that no program can be, programs that the driver declines, and the CPU's loops in a graph of ours.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from _npukit import runtime
from npukit.inductor._program import VALUE_TYPES, value_type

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


class Step(NamedTuple):
    scope: str
    op: str
    mode: str
    dtype: torch.dtype
    words: list[str]
    offset: str | None
    predicate: str | None


def _parse(line: str) -> Step:
    scope, *words = line.translate(str.maketrans(",[]", "   ")).split()
    name, *words = words[2:] if words[0].startswith("%") else words
    op, *mode, dtype = name.split(".")

    def take(mark: str) -> str | None:
        if mark not in words:
            return None
        del words[position := words.index(mark)]
        return words.pop(position)

    return Step(scope, op, "".join(mode), getattr(torch, dtype), words, take("+"), take("if"))


class Unfused:
    """Takes the arguments of a program. With a name, each call is counted as a launch of "unfused_..."."""

    def __init__(self, name: str | None, device: torch.device, text: str, messages: Sequence[str]) -> None:
        self.name, self.device, self.messages = name, device, messages
        self.steps = [_parse(line) for line in text.strip().splitlines()]
        self.last_use = {word: i for i, step in enumerate(self.steps) for word in (*step.words, *step[-2:])}

    def __call__(self, *arguments: Any) -> None:
        if 0 in arguments[1]:
            return
        if self.name:
            runtime.count_launch(f"un{self.name}")
        launch = _Launch(self, *arguments)
        with torch.no_grad(), torch._C._DisableAutocast():
            for i, step in enumerate(self.steps):
                launch.values[f"%{i}"] = launch.run(step)
                for name in [name for name in launch.values if self.last_use.get(name, i) <= i]:
                    del launch.values[name]


class _Launch:
    """Values have no dimension, or all of the launch's, with a size of 1 in those that they do not depend on."""

    def __init__(self, loop: Unfused, tensors: Any, parallel: Any, reduced: Any, maps: Any, scalars: Any) -> None:
        self.loop, self.parallel, self.reduced = loop, parallel, reduced
        self.slots = {"b": tensors, "m": maps, "s": scalars}
        self.values: dict[str | None, Any] = {}

    def run(self, step: Step) -> Tensor | None:
        op, dtype, device = step.op, step.dtype, self.loop.device
        args = [self.values[word] if word[0] == "%" else self._operand(word) for word in step.words]
        if op in ("constant", "scalar"):
            return torch.tensor(args[0], dtype=torch.float64 if dtype.is_floating_point else None).to(dtype).to(device)
        if op == "load":
            return self._load(step, *args).to(device, value_type(dtype), copy=True)  # A store may change the place.
        if op in ("store", "atomic"):
            self._store(step, *args)
            return None
        if op == "assert":
            return torch._assert_async(args[0].all(), self.loop.messages[args[1]])
        if op == "check_index":
            return self._check(step, *args)
        if op in ("reduce", "arg_reduce"):
            return self._reduce(step.mode, *args).to(dtype)
        if op == "index":
            result = self._index(args[0], device)
        elif op == "bitcast" or step.mode.startswith("view_"):
            result = args[0].to(getattr(torch, step.mode.removeprefix("view_"), args[0].dtype)).view(dtype)
        elif op == "cast":
            result = args[0]
        else:
            name = step.mode or op
            result = (FUNCTIONS.get(name) or getattr(torch, name, None) or getattr(torch.special, name))(*args)
        return result.to(dtype).to(value_type(dtype))

    def _operand(self, word: str) -> Any:
        if word[0] in self.slots:
            return self.slots[word[0]][int(word[1:])]
        return word == "true" if word in ("true", "false") else int(word) if word.lstrip("-").isdigit() else float(word)

    def _sizes(self, steps: Sequence[int]) -> list[int]:
        return [size if stride else 1 for size, stride in zip(self.parallel + self.reduced, steps[1:], strict=True)]

    def _index(self, steps: Sequence[int], device: torch.device) -> Tensor:
        sizes = self._sizes(steps)
        index = torch.full([1] * len(sizes), steps[0], device=device)
        for d, (size, stride) in enumerate(zip(sizes, steps[1:], strict=True)):
            if stride:
                index = index + (torch.arange(size, device=device) * stride).view(-1, *[1] * (len(sizes) - d - 1))
        return index

    def _view(self, step: Step, tensor: Tensor, steps: Sequence[int]) -> Tensor | None:
        if step.offset or step.predicate or min(steps) < 0:
            return None
        return tensor.as_strided(self._sizes(steps), steps[1:], tensor.storage_offset() + steps[0])

    def _places(self, step: Step, tensor: Tensor, steps: Sequence[int]) -> tuple[Tensor, Tensor]:
        """All that follows the tensor's first element, and the place of each point in that."""
        flat = tensor.as_strided([tensor.untyped_storage().nbytes() // tensor.itemsize - tensor.storage_offset()], [1])
        index = self._index(steps, tensor.device)
        return flat, index + self.values[step.offset].to(tensor.device) if step.offset else index

    def _load(self, step: Step, tensor: Tensor, steps: Sequence[int]) -> Tensor:
        if (view := self._view(step, tensor, steps)) is not None:
            return view
        flat, index = self._places(step, tensor, steps)
        flat = _indexable(flat)
        if not step.predicate:
            return flat.take(index).view(tensor.dtype)
        enabled = self.values[step.predicate].to(tensor.device)
        taken = (flat if len(flat) else flat.new_zeros(1)).take(index * enabled)
        return taken.where(enabled, flat.new_zeros(())).view(tensor.dtype)

    def _store(self, step: Step, tensor: Tensor, steps: Sequence[int], value: Tensor) -> None:
        view = self._view(step, tensor, steps) if step.op == "store" else None
        if view is not None and torch.broadcast_shapes(view.shape, value.shape) == view.shape:
            view.copy_(value)
            return
        flat, index = self._places(step, tensor, steps)
        sizes = (*self.parallel, *(self.reduced if step.scope == "element" else [1] * len(self.reduced)))
        enabled = self.values[step.predicate].expand(sizes) if step.predicate else ...
        index, value = (x.expand(sizes)[enabled].reshape(-1) for x in (index, _indexable(value.to(tensor.dtype))))
        _indexable(flat).index_put_((index,), value, accumulate=step.op == "atomic")

    def _check(self, step: Step, index: Tensor, size: Tensor) -> Tensor:
        valid = (index >= (-size if step.mode else 0)) & (index < size)
        enabled = self.values[step.predicate] if step.predicate else torch.ones_like(valid)
        torch._assert_async((valid | ~enabled).all(), "An index is out of range in a compiled loop")
        return valid & enabled

    def _reduce(self, mode: str, *args: Tensor) -> Tensor:
        x, *index = (
            arg.expand(self.parallel + self.reduced).reshape(*self.parallel, math.prod(self.reduced)) for arg in args
        )
        result = COMBINES[mode](x, -1)
        if index:
            result = index[0].where((x == result[..., None]) | (x != x), 2**63 - 1).amin(-1)
        return result.view((*self.parallel, *[1] * len(self.reduced)))
