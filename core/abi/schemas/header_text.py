"""Writes the definitions of the named kernels into driver.h."""

import inspect
import re
import textwrap
from collections.abc import Sequence

from core.abi.schemas.rows import Attribute, Choice, Kernel, Operand, Real, Spatial

# The text runs from this line to the end of its comment.
MARKER = " * The rest of this comment is generated from npukit's table of named kernels, core/abi/schemas/table.py.\n"
WIDTH = 120


def _operand(operand: Operand) -> str:
    text = f"{operand.name}[{operand.sizes}]" if operand.sizes else operand.name
    return f"[{text}]" if operand.optional else text


def _real(value: float) -> str:
    """Always with a decimal point, which is what tells the reader its type."""
    digits, separator, exponent = repr(float(value)).partition("e")
    if "." not in digits:
        digits += ".0"
    return f"{digits}e{int(exponent)}" if separator else digits


def _attribute(attribute: Attribute) -> str:
    if isinstance(attribute, Real):
        return f"{attribute.name}={_real(attribute.default)}"
    if isinstance(attribute, Spatial):
        return f"{attribute.name}[]={int(attribute.default)}"
    text = f"{attribute.name}={int(attribute.default)}"
    if isinstance(attribute, Choice):
        return f"{text} ({attribute.enumeration})"
    return text


def _describe(kernel: Kernel) -> list[str]:
    paragraphs = [
        f"Outputs: {', '.join(map(_operand, kernel.outputs))}.",
        f"Inputs: {', '.join(map(_operand, kernel.inputs)) or 'none'}.",
    ]
    if kernel.attributes:
        paragraphs.append(f"Attributes: {', '.join(map(_attribute, kernel.attributes))}.")
    if kernel.scalars.names:
        condition = f", if {kernel.scalars.when} is above 0" if kernel.scalars.when else ""
        paragraphs.append(f"Scalars{condition}: {', '.join(kernel.scalars.names)}.")
    paragraphs += inspect.cleandoc(kernel.definition).strip().splitlines()
    lines = [" *", f' * "{kernel.name}", version {kernel.version}']
    for paragraph in paragraphs:
        lines += textwrap.wrap(paragraph, WIDTH, initial_indent=" *   ", subsequent_indent=" *     ")
    return lines


def updated(header: str, kernels: Sequence[Kernel]) -> str:
    """The text of driver.h, with these kernels in the place of those that it has."""
    old = re.search(re.escape(MARKER) + r"(.*?\*/)", header, re.S)
    if not old:
        raise ValueError(f"The header lacks the line that the kernels follow:\n{MARKER}")
    lines = [line for kernel in kernels for line in _describe(kernel)]
    return header[: old.start(1)] + "\n".join([*lines, " */"]) + header[old.end(1) :]
