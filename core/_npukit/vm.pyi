"""The builder of programs (core/vm), for compilers. driver.h defines the instructions.

A value is named by the position of its instruction. Opcodes, dtypes and combines go by their names in a listing.
"""

import enum
from collections.abc import Sequence

# What each dtype that a driver may have is computed in.
VALUE_TYPES: dict[str, str]
# The most dimensions, buffers, maps, scalars and instructions of a program that a driver runs.
LIMITS: dict[str, int]
COMPARISONS: tuple[str, ...]

class CapacityError(ValueError):
    """A builder holds at most 65,535 instructions, repeats included."""

class Scope(enum.Enum):
    UNIFORM = 0
    ROW = 1
    ELEMENT = 2

class Instruction:
    @property
    def op(self) -> str: ...
    @property
    def dtype(self) -> str: ...
    @property
    def scope(self) -> Scope: ...
    @property
    def combine(self) -> str | None: ...
    @property
    def args(self) -> list[int | None]:
        """Always three. Those of an access are the stored value, the offset and the predicate."""
    @property
    def immediate(self) -> int | float: ...
    @property
    def mode(self) -> int: ...
    @property
    def slot(self) -> int: ...
    @property
    def map(self) -> int: ...

class Program:
    """Finished instructions. `str` gives their listing."""

    @staticmethod
    def deserialize(serialized: bytes, /) -> Program:
        """Raises ValueError if the bytes are damaged, or come from another instruction set."""
    def serialize(self) -> bytes: ...
    def instructions(self) -> list[Instruction]: ...

class Literal:
    """A number that takes the type of the values beside it."""

    def __init__(self, number: float) -> None: ...

class Access:
    """Where an instruction reads or writes."""

    def __init__(
        self, buffer: int, map: int, dtype: str, scope: Scope, offset: int | None = None, predicate: int | None = None
    ) -> None: ...

class Builder:
    """Works out scopes, phases and casts. An expression that is built twice gives the same position both times."""

    def __getitem__(self, value: int, /) -> Instruction: ...
    def scalar(self, slot: int, dtype: str, /) -> int: ...
    def index(self, map: int, scope: Scope, dtype: str, /) -> int: ...
    def load(self, source: Access, /) -> int: ...
    def store(self, target: Access, value: int, /) -> None: ...
    def atomic(self, combine: str, target: Access, value: int, /) -> None: ...
    def check_index(self, index: int, size: int, allow_negative: bool, predicate: int | None = None) -> int: ...
    def assert_(self, condition: int, code: int, /) -> None: ...
    def cast(self, operand: int | Literal, dtype: str, /) -> int:
        """A literal becomes a constant."""
    def bitcast(self, value: int, /) -> int: ...
    def apply(self, op: str, operands: Sequence[int | Literal], /) -> int:
        """Arithmetic or a comparison, with its operands cast to the narrowest type that suits it and them."""
    def reduce(self, combine: str, value: int, /) -> int: ...
    def arg_reduce(self, combine: str, value: int, index: int, /) -> int: ...
    def philox(self, seed: int, offset: int, index: int, /) -> int: ...
    def call(self, function: int, dtype: str, operands: Sequence[int], /) -> int:
        """A function from the compiler's own list. No driver takes a program that has one."""
    def finish(self) -> tuple[Program, list[int], list[int], list[int]]:
        """The optimized program, and the numbers that its buffers, its maps and its scalars had here."""
