"""The vocabulary of formulas. Calling a formula on `Expr`s records the C++ that builds its program."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

Operand: TypeAlias = "Expr | float"


def _instruction(opcode: str) -> Callable[..., Expr]:
    return lambda *operands: Expr(f"Apply(NPUKIT_OP_{opcode}, {', '.join(['{}'] * len(operands))})", *operands)


def _reflected(opcode: str) -> Callable[[Expr, Operand], Expr]:
    return lambda a, b: _instruction(opcode)(b, a)


class Expr:
    """A value in a program: C++ text with a `{}` for each operand.

    Operators mean what the instructions of driver.h do, so `/` on integers truncates.
    """

    def __init__(self, template: str, *operands: Operand) -> None:
        self.template = template
        self.operands = operands

    def __bool__(self) -> bool:
        raise TypeError("A formula cannot branch on a value. Use where(), or a second row with `when`.")

    __neg__, __abs__, __invert__ = _instruction("NEG"), _instruction("ABS"), _instruction("NOT")
    __add__, __radd__ = _instruction("ADD"), _reflected("ADD")
    __sub__, __rsub__ = _instruction("SUB"), _reflected("SUB")
    __mul__, __rmul__ = _instruction("MUL"), _reflected("MUL")
    __truediv__, __rtruediv__ = _instruction("DIV"), _reflected("DIV")
    __pow__, __rpow__ = _instruction("POW"), _reflected("POW")
    __and__, __or__, __xor__ = _instruction("AND"), _instruction("OR"), _instruction("XOR")
    __lshift__, __rshift__ = _instruction("SHL"), _instruction("SHR")
    __lt__, __gt__ = _instruction("LT"), _reflected("LT")
    __le__, __ge__ = _instruction("LE"), _reflected("LE")
    __eq__, __ne__ = _instruction("EQ"), _instruction("NE")  # type: ignore[assignment]
    __hash__ = None  # type: ignore[assignment]


class Scalar(Expr):
    """Annotates a parameter that is the op's scalar argument of the same name, and not a tensor."""


fma, fmod, where = _instruction("FMA"), _instruction("REM"), _instruction("SELECT")
minimum, maximum, copysign = _instruction("MIN"), _instruction("MAX"), _instruction("COPYSIGN")
floor, ceil, trunc, rint = _instruction("FLOOR"), _instruction("CEIL"), _instruction("TRUNC"), _instruction("ROUND")
sqrt, hypot = _instruction("SQRT"), _instruction("HYPOT")
exp, exp2, expm1 = _instruction("EXP"), _instruction("EXP2"), _instruction("EXPM1")
log, log2, log10, log1p = _instruction("LOG"), _instruction("LOG2"), _instruction("LOG10"), _instruction("LOG1P")
sin, cos, tan = _instruction("SIN"), _instruction("COS"), _instruction("TAN")
asin, acos, atan, atan2 = _instruction("ASIN"), _instruction("ACOS"), _instruction("ATAN"), _instruction("ATAN2")
sinh, cosh, tanh = _instruction("SINH"), _instruction("COSH"), _instruction("TANH")
asinh, acosh, atanh = _instruction("ASINH"), _instruction("ACOSH"), _instruction("ATANH")
erf, erfc, lgamma = _instruction("ERF"), _instruction("ERFC"), _instruction("LGAMMA")


def like(number: Operand, x: Expr) -> Expr:
    """The number, in the type of `x`."""
    return Expr("k.code.Cast({}, {}.type())", number, x)


def rounded(x: Expr) -> Expr:
    """As it would be after a store in the op's dtype."""
    return Expr("cast({}, k.dtype)", x)


def _across(method: str, combine: str) -> Callable[[Expr], Expr]:
    return lambda x: Expr(f"k.code.{method}(NPUKIT_{combine}, {{}})", x)


row_sum, row_product = _across("Reduce", "SUM"), _across("Reduce", "PRODUCT")
row_min, row_max = _across("Reduce", "LEAST"), _across("Reduce", "GREATEST")
running_sum, running_product = _across("Scan", "SUM"), _across("Scan", "PRODUCT")
running_min, running_max = _across("Scan", "LEAST"), _across("Scan", "GREATEST")


def row_size() -> Expr:
    return Expr("k.RowSize()")


def row_argmin(x: Expr) -> Expr:
    return Expr("k.code.ArgReduce(NPUKIT_LEAST, {}, k.RowIndex())", x)


def row_argmax(x: Expr) -> Expr:
    return Expr("k.code.ArgReduce(NPUKIT_GREATEST, {}, k.RowIndex())", x)


def literal(number: float) -> str:
    if isinstance(number, bool):
        return str(number).lower()
    if math.isnan(number):
        return "double(NAN)"
    return repr(number).replace("inf", "double(INFINITY)")


def render(results: tuple[Operand, ...]) -> tuple[list[str], list[str]]:
    """C++ statements that compute each distinct expression once, and the names of the results."""
    names: dict[str, str] = {}
    seen: dict[int, str] = {}

    def visit(node: Operand) -> str:
        if not isinstance(node, Expr):
            return literal(node)
        if id(node) not in seen:
            text = node.template.format(*map(visit, node.operands))
            seen[id(node)] = names.setdefault(text, f"v{len(names)}")
        return seen[id(node)]

    outputs = [visit(result) for result in results]
    return [f"const Value {name} = {text};" for text, name in names.items()], outputs
