"""Joins core's builder of programs to a loop of Inductor's: torch's dtypes, and what each slot stands for."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import torch

from _npukit import vm
from npukit.inductor._dtypes import DTYPES, VALUE_TYPES, instruction_dtype, name_of, value_type

T = TypeVar("T", bound=Hashable)

Map = tuple[Any, ...]  # An offset, and a stride for each dimension.
Source = tuple[str, torch.dtype]  # The Python that gives a buffer or a scalar, and its dtype.
Function = tuple[str, torch.dtype]  # The name of a function that programs lack, and the dtype of its result.

# The function that converts to or from a dtype that programs lack.
CONVERSION = "convert"


class Value(NamedTuple):
    """An instruction, by its position in the builder. A narrow dtype says that the value fits it."""

    id: int
    dtype: torch.dtype


class Place(NamedTuple):
    """The element of a buffer that each point touches."""

    map: Map
    offset: Value | None
    predicate: Value | None


class Slots(Generic[T]):
    """Numbers distinct items in the order in which they come."""

    def __init__(self) -> None:
        self.items: list[T] = []
        self._numbers: dict[T, int] = {}

    def number(self, item: T) -> int:
        if item not in self._numbers:
            self._numbers[item] = len(self.items)
            self.items.append(item)
        return self._numbers[item]


@dataclass(frozen=True)
class Emitted:
    """An optimized program, and what its slots stand for."""

    program: vm.Program
    buffers: list[Source]
    maps: list[Map]
    scalars: list[Source]
    messages: list[str]
    functions: list[Function]

    def obstacle(self, rank: int) -> str | None:
        """Why no driver can run it over this many dimensions, if that is so."""
        instructions = self.program.instructions()
        counts = {
            "dimensions": rank,
            "buffers": len(self.buffers),
            "maps": len(self.maps),
            "scalars": len(self.scalars),
            "instructions": len(instructions),
        }
        for what, count in counts.items():
            if count > vm.LIMITS[what]:
                return f"it has {count} {what}, and a program at most {vm.LIMITS[what]}"
        called = [self.functions[instruction.slot] for instruction in instructions if instruction.op == "call"]
        for _, dtype in [*self.buffers, *self.scalars, *called]:
            if dtype not in VALUE_TYPES:
                return f"programs have no {name_of(dtype)}"
        if called:
            return f"programs have no instruction for {called[0][0]}"
        return None


def _id_of(value: Value | None) -> int | None:
    return value.id if value else None


class Emitter:
    """Passes the instructions of one fused loop to a `vm.Builder`."""

    def __init__(self) -> None:
        self.builder = vm.Builder()
        self.buffers = Slots[Source]()
        self.maps = Slots[Map]()
        self.scalars = Slots[Source]()
        self.messages = Slots[str]()
        self.functions = Slots[Function]()

    def __getitem__(self, value: Value) -> vm.Instruction:
        return self.builder[value.id]

    def value(self, position: int) -> Value:
        """With the dtype that its instruction has."""
        return Value(position, DTYPES[self.builder[position].dtype])

    def constant(self, number: float, dtype: torch.dtype) -> Value:
        return Value(self.builder.cast(vm.Literal(number), instruction_dtype(dtype)), dtype)

    def scalar(self, source: str, dtype: torch.dtype) -> Value:
        slot = self.scalars.number((source, value_type(dtype) if dtype in VALUE_TYPES else dtype))
        return Value(self.builder.scalar(slot, instruction_dtype(value_type(dtype))), dtype)

    def index(self, steps: Map, scope: vm.Scope, dtype: torch.dtype) -> Value:
        return Value(self.builder.index(self.maps.number(steps), scope, name_of(dtype)), dtype)

    def access(self, buffer: Source, place: Place, scope: vm.Scope) -> vm.Access:
        slot = self.buffers.number(buffer)
        steps = self.maps.number(place.map)
        dtype = instruction_dtype(buffer[1])
        return vm.Access(slot, steps, dtype, scope, _id_of(place.offset), _id_of(place.predicate))

    def check_index(self, index: Value, size: Value, allow_negative: bool, predicate: Value | None) -> Value:
        return self.value(self.builder.check_index(index.id, size.id, allow_negative, _id_of(predicate)))

    def cast(self, x: Value, dtype: torch.dtype) -> Value:
        if dtype not in VALUE_TYPES or x.dtype.is_complex:
            return self.call(CONVERSION, dtype, x)
        return Value(self.builder.cast(x.id, name_of(dtype)), dtype)

    def apply(self, op: str, *operands: Value) -> Value:
        return self.value(self.builder.apply(op, [operand.id for operand in operands]))

    def call(self, name: str, dtype: torch.dtype, *operands: Value) -> Value:
        """A function that `_unfused` knows and programs lack."""
        slot = self.functions.number((name, dtype))
        ids = [operand.id for operand in operands]
        return Value(self.builder.call(slot, instruction_dtype(value_type(dtype)), ids), dtype)

    def finish(self) -> Emitted:
        program, buffers, maps, scalars = self.builder.finish()
        return Emitted(
            program,
            [self.buffers.items[slot] for slot in buffers],
            [self.maps.items[slot] for slot in maps],
            [self.scalars.items[slot] for slot in scalars],
            self.messages.items,
            self.functions.items,
        )
