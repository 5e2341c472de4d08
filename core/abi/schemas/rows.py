"""The parts of a row of the table of named kernels."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass


@dataclass(frozen=True)
class Operand:
    """A tensor. `sizes` is for the reader, as in "B,M,N". An optional one has rank -1 when it is absent."""

    name: str
    sizes: str = ""
    optional: bool = False


@dataclass(frozen=True)
class Attribute:
    """A value that is fixed when the kernel is planned.

    A request leaves it out at its default, so that a driver which lacks it need not decline. One that is
    `always_sent` is never left out: drivers may have come to rely on it.
    """

    name: str
    default: float
    _: KW_ONLY
    always_sent: bool = False


class Real(Attribute):
    """A float64."""


class Integer(Attribute):
    """An int64."""


class Flag(Attribute):
    """0 or 1."""


class Spatial(Attribute):
    """An int64 for each spatial dimension: those of the first output, after its batch and its channels."""


@dataclass(frozen=True)
class Choice(Attribute):
    """One of the first `count` members of an enumeration of driver.h."""

    enumeration: str
    count: int


@dataclass(frozen=True)
class Scalars:
    """The int64s that each launch brings. With `when`, it brings them only if that attribute is above 0."""

    names: tuple[str, ...] = ()
    when: str = ""


@dataclass(frozen=True)
class Callers:
    """For `npukit ops`: the ATen ops that ask for the kernel, and a Python expression that runs one of them.

    In `example`, `F` is torch.nn.functional, and `x` is a float32 tensor of sizes [2, 2, 2, 2] that requires grad.
    """

    ops: str
    example: str


@dataclass(frozen=True)
class Kernel:
    """One version of a named kernel.

    Attributes:
        definition: What it computes, for driver.h. Each line begins a new line there.
        multiply_adds: For the runtime's estimate of its cost, if that is more than a pass over the operands. It is a
            C++ expression, made of `Elements(operand)` and `Size(operand, dimension)`.
    """

    name: str
    _: KW_ONLY
    version: int
    outputs: tuple[Operand, ...]
    inputs: tuple[Operand, ...]
    definition: str
    attributes: tuple[Attribute, ...] = ()
    scalars: Scalars = Scalars()
    multiply_adds: str = "0"
    callers: Callers | None = None

    @property
    def operands(self) -> tuple[Operand, ...]:
        return self.outputs + self.inputs

    def __post_init__(self) -> None:
        subject = f'The kernel "{self.name}"'
        if not re.fullmatch(r"[a-z][a-z0-9_.]*", self.name):
            raise ValueError(f"{subject} must be named in lower case, with digits, underscores and dots.")
        if not self.outputs or self.outputs[0].optional:
            raise ValueError(f"{subject} needs a first output that is not optional.")
        attributes = [attribute.name for attribute in self.attributes]
        names = [operand.name for operand in self.operands] + attributes + list(self.scalars.names)
        for name, count in Counter(names).items():
            if count > 1:
                raise ValueError(f'{subject} uses the name "{name}" {count} times.')
        if self.scalars.when and self.scalars.when not in attributes:
            raise ValueError(f'{subject} has scalars that depend on "{self.scalars.when}", but no such attribute.')


def check_versions(kernels: Sequence[Kernel]) -> None:
    """Raises ValueError unless the rows of each name have the versions 1, 2 and so on, in that order."""
    latest: Counter[str] = Counter()
    for kernel in kernels:
        latest[kernel.name] += 1
        if kernel.version != latest[kernel.name]:
            raise ValueError(
                f'This row of "{kernel.name}" must have version {latest[kernel.name]}, not {kernel.version}.'
            )
