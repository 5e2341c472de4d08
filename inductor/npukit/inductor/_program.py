"""Programs as graphs of values, and their text, which is that of the printer in core/vm."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch

UNIFORM, ROW, ELEMENT = range(3)
SCOPES = ("uniform", "row", "element")
ACCESSES = ("load", "store", "atomic.sum")

# What each dtype that a driver may have is computed in.
VALUE_TYPES = {
    **dict.fromkeys((torch.uint8, torch.int8, torch.int16, torch.int32), torch.int32),
    **dict.fromkeys((torch.float16, torch.bfloat16, torch.float32), torch.float32),
    **{dtype: dtype for dtype in (torch.bool, torch.int64, torch.float64)},
}
# Those of driver.h.
LIMITS = {"dimensions": 16, "buffers": 64, "maps": 64, "scalars": 128, "instructions": 4096}

Map = tuple[Any, ...]  # An offset, and a stride for each dimension.


class Value(NamedTuple):
    """An instruction of a `Program`, by its position. A narrow dtype says that the value fits it."""

    id: int
    dtype: torch.dtype
    scope: int


@dataclass(frozen=True)
class Instruction:
    op: str  # With its mode. "call.NAME" is a function of torch's that programs lack.
    dtype: torch.dtype
    scope: int
    args: tuple[Value, ...] = ()
    detail: Any = None  # A literal, or the Python for a scalar or a buffer.
    map: Map | None = None
    offset: Value | None = None
    predicate: Value | None = None

    def inputs(self) -> list[Value]:
        return [value for value in (*self.args, self.offset, self.predicate) if value]


@dataclass
class Listing:
    """A program's text, and what its slots stand for."""

    lines: list[str] = field(default_factory=list)
    buffers: list[str] = field(default_factory=list)
    maps: list[Map] = field(default_factory=list)
    scalars: list[tuple[str, torch.dtype]] = field(default_factory=list)
    messages: list[str] = field(default_factory=list)
    obstacle: str | None = None  # Why no driver can run it.


def value_type(dtype: torch.dtype) -> torch.dtype:
    if dtype.is_complex:  # Only ever copied, where Inductor wants other strides.
        return dtype
    return VALUE_TYPES.get(dtype) or (torch.float32 if dtype.is_floating_point else torch.int64)


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _slot(slots: list[Any], item: Any) -> int:
    if item not in slots:
        slots.append(item)
    return slots.index(item)


class Program:
    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self._known: dict[Instruction, Value] = {}

    def __getitem__(self, value: Value) -> Instruction:
        return self.instructions[value.id]

    def emit(self, op: str, dtype: torch.dtype, *args: Value, scope: int = UNIFORM, **fields: Any) -> Value:
        """Equal instructions are one. `scope` is the least that it may have, or for a reduction its own."""
        if "reduce" not in op:
            inputs = (*args, fields.get("offset"), fields.get("predicate"))
            scope = max([scope, *(value.scope for value in inputs if value)])
        instruction = Instruction(op, dtype, scope, args, **fields)
        if instruction not in self._known:
            self._known[instruction] = Value(len(self.instructions), dtype, scope)
            self.instructions.append(instruction)
        return self._known[instruction]

    def _count_uses(self, effects: list[Value]) -> Counter[int]:
        uses = Counter(value.id for value in effects)
        for position in reversed(range(len(self.instructions))):
            if position in uses:
                uses.update(value.id for value in self.instructions[position].inputs())
        return uses

    def _contract(self, uses: Counter[int]) -> None:
        """Makes one instruction of a sum and a product that nothing else needs."""
        for position in uses:
            total = self.instructions[position]
            if total.op == "add" and total.dtype.is_floating_point:
                for product, term in (total.args, total.args[::-1]):
                    if self[product].op == "mul" and uses[product.id] == 1 and product.scope == total.scope:
                        self.instructions[position] = replace(total, op="fma", args=(*self[product].args, term))

    def listing(self, effects: list[Value], rank: int) -> Listing:
        """Of the instructions that these need. Nothing may be emitted afterwards."""
        self._contract(self._count_uses(effects))
        names = {position: f"%{i}" for i, position in enumerate(sorted(self._count_uses(effects)))}
        listing = Listing()
        for position in names:
            instruction = self.instructions[position]
            listing.lines.append(_line(instruction, names[position], names, listing))
            if instruction.op.startswith("call."):
                listing.obstacle = f"programs have no instruction for {instruction.op.removeprefix('call.')}"
            elif instruction.dtype not in VALUE_TYPES:
                listing.obstacle = f"programs have no {name_of(instruction.dtype)}"
        counts = (rank, len(listing.buffers), len(listing.maps), len(listing.scalars), len(listing.lines))
        for (what, most), count in zip(LIMITS.items(), counts, strict=True):
            if count > most:
                listing.obstacle = f"it has {count} {what}, and a program at most {most}"
        return listing


def _line(instruction: Instruction, name: str, names: dict[int, str], listing: Listing) -> str:
    op, dtype = instruction.op, instruction.dtype
    operands = [names[value.id] for value in instruction.args]
    if op == "constant":
        operands = [instruction.detail]
    elif op == "scalar":
        operands = [f"s{_slot(listing.scalars, (instruction.detail, value_type(dtype)))}"]
    elif op == "assert":
        operands.append(str(_slot(listing.messages, instruction.detail)))
    elif op == "index":
        operands = [f"m{_slot(listing.maps, instruction.map)}"]
    elif op in ACCESSES:
        offset = f" + {names[instruction.offset.id]}" if instruction.offset else ""
        operands.insert(
            0, f"b{_slot(listing.buffers, instruction.detail)}[m{_slot(listing.maps, instruction.map)}{offset}]"
        )
    if op not in (*ACCESSES, "cast") and not op.startswith("call."):
        dtype = value_type(dtype)
    result = "" if op in ("store", "atomic.sum", "assert") else f"{name} = "
    predicate = f" if {names[instruction.predicate.id]}" if instruction.predicate else ""
    return f"{SCOPES[instruction.scope]:8}{result}{op}.{name_of(dtype)} {', '.join(operands)}{predicate}"
