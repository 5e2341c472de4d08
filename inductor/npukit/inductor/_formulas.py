"""The pointwise formulas of core's op table, which eager ops run too. tools/codegen/export.py gives their format."""

import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from _npukit import vm
from npukit.inductor._dtypes import instruction_dtype

PATH = Path(vm.__file__).with_name("formulas.json")


def _category_of(dtype: torch.dtype) -> str:
    if dtype == torch.bool:
        return "kBools"
    return "kFloats" if dtype.is_floating_point else "kIntegers"


@dataclass(frozen=True)
class Formula:
    """One row of the table, for one overload of an ATen op."""

    name: str  # The overload and the row's position, as in "polygamma/1".
    dtypes: list[str]
    when: dict[str, Any]
    inputs: list[str]
    scalars: list[str]
    operations: list[tuple[str, str, Any, list[str | float]]]
    result: str

    def serves(self, dtype: torch.dtype, arguments: Mapping[str, Any]) -> bool:
        """Whether it is for this common dtype, and for these values of the op's arguments."""
        return _category_of(dtype) in self.dtypes and all(arguments[name] == self.when[name] for name in self.when)

    def emit(self, builder: vm.Builder, dtype: torch.dtype, parameters: Sequence[int]) -> int:
        """Builds the instructions that the eager op would, from its inputs and then its scalars."""
        values: dict[str, int] = {}
        for result, operation, detail, words in self.operations:
            operands = [values[word] if isinstance(word, str) else vm.Literal(word) for word in words]
            if operation == "parameter":
                values[result] = parameters[detail]
            elif operation == "apply":
                values[result] = builder.apply(detail, operands)
            elif operation == "like":
                model = builder[values[str(words[1])]]
                values[result] = builder.cast(operands[0], vm.VALUE_TYPES[model.dtype])
            elif operation == "rounded":
                values[result] = builder.cast(operands[0], instruction_dtype(dtype))
            else:
                raise NotImplementedError(f"The pointwise formula {self.name} has the operation {operation}")
        return values[self.result]


@functools.cache
def table() -> dict[str, list[Formula]]:
    """The formulas of each overload, such as "add.Tensor". The first one that serves a call is the call's."""
    rows = json.loads(PATH.read_text())
    return {op: [Formula(f"{op}/{i}", **row) for i, row in enumerate(rows[op])] for op in rows}


def find(op: str, dtype: torch.dtype, arguments: Mapping[str, Any]) -> Formula | None:
    """The formula that eager mode would run for this overload, common dtype and arguments."""
    return next((formula for formula in table().get(op, ()) if formula.serves(dtype, arguments)), None)


def named(name: str) -> Formula | None:
    """The formula whose `name` this is."""
    op = name.partition("/")[0]
    return next((formula for formula in table().get(op, ()) if formula.name == name), None)
