"""The operations of Inductor's loops that only compute, in terms of instructions. Inductor names the methods."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from npukit.inductor import _formulas
from npukit.inductor._dtypes import VALUE_TYPES, name_of, value_type
from npukit.inductor._emitting import Emitter, Value

HALVES = (torch.float16, torch.bfloat16)
TYPES = [torch.bool, torch.int32, torch.int64, torch.float32, torch.float64]  # Each is promoted to those after it.

SAME_NAMES = """
    add sub mul neg abs pow fma eq ne lt le sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh
    cosh tanh asinh acosh atanh erf erfc lgamma atan2 hypot copysign
""".split()  # noqa: SIM905
ROUNDING = ("floor", "ceil", "trunc", "round")

# Operations that are one instruction, and its opcode.
INSTRUCTIONS = {name: name for name in SAME_NAMES} | {
    "minimum": "min",
    "maximum": "max",
    "mul_rn": "mul",
    "and_": "and",
    "or_": "or",
    "xor": "xor",
    **{f"bitwise_{name}": name for name in ("and", "or", "xor", "not")},
    "lshift": "shl",
    "rshift": "shr",
    "bitwise_left_shift": "shl",
    "bitwise_right_shift": "shr",
}
# Operations that are the ATen op of the same name, whose formula is in core's table.
FORMULAS = ("isnan", "reciprocal", "relu", "rsqrt", "sigmoid", "sign", "signbit")
# The results of these instructions and formulas fit the dtype of their arguments.
CLOSED = ("min", "max", "and", "or", "xor", "relu", "sign", "remainder.Tensor")

Operand = Value | float


class Arithmetic:
    """The part of Inductor's `OpsHandler` that touches no memory. It keeps Inductor's rules for narrow dtypes."""

    def __init__(self) -> None:
        self.emitter = Emitter()
        self.mask: Value | None = None  # Where it is false, nothing may be touched and no fault raised.

    def __getattr__(self, name: str) -> Callable[..., Value]:
        if name in INSTRUCTIONS:
            return functools.partial(self._apply, INSTRUCTIONS[name])
        if name in FORMULAS:
            return functools.partial(self._formula, name)
        if name in ROUNDING:
            return lambda x: self._apply(name, x) if x.dtype.is_floating_point else x
        if name.removesuffix("_to_int") in ROUNDING:
            return lambda x, dtype: self._cast(getattr(self, name.removesuffix("_to_int"))(x), dtype)
        if name.startswith("_") or not (hasattr(torch.special, name) or hasattr(torch, name)):
            raise NotImplementedError(f"npukit has no translation for the operation {name} of Inductor's loops")
        return functools.partial(self._call, name)

    def _call(self, name: str, *operands: Operand) -> Value:
        """A function of torch's, which makes the loop run unfused."""
        dtype = max(self._common_dtype(operands), torch.float32, key=lambda dtype: TYPES.index(value_type(dtype)))
        return self.emitter.call(name, dtype, *(self._cast(x, dtype) for x in operands))

    def _common_dtype(self, operands: tuple[Operand, ...]) -> torch.dtype:
        dtypes = {x.dtype for x in operands if isinstance(x, Value)}
        if any(isinstance(x, float) for x in operands):
            dtypes.add(torch.float32)
        if len(dtypes) == 1 and not (dtype := next(iter(dtypes))).is_floating_point:
            return dtype
        return max(map(value_type, dtypes), key=TYPES.index)

    def _apply(self, op: str, *operands: Operand) -> Value:
        dtype = self._common_dtype(operands)
        values = [x if isinstance(x, Value) else self.constant(x, dtype) for x in operands]
        return self._wrapped(op, self.emitter.apply(op, *values), dtype)

    def _formula(self, op: str, *operands: Value) -> Value:
        """Computes an overload of an ATen op as its eager kernel does."""
        dtype = self._common_dtype(operands)
        formula = _formulas.find(op, dtype, {})
        if formula is None:  # The op promotes integers.
            return self._formula(op, *(self._cast(x, torch.float32) for x in operands))
        return self._wrapped(op, self._emit_formula(formula, dtype, operands), dtype)

    def _emit_formula(self, formula: _formulas.Formula, dtype: torch.dtype, operands: Sequence[Value]) -> Value:
        parameters = [self._cast(x, value_type(dtype)).id for x in operands]
        return self.emitter.value(formula.emit(self.emitter.builder, dtype, parameters))

    def _wrapped(self, op: str, result: Value, dtype: torch.dtype) -> Value:
        """Programs compute bools and narrow integers as int32, and their results have to wrap."""
        if result.dtype == torch.bool or result.dtype.is_floating_point:
            return result
        if op in CLOSED:
            return result._replace(dtype=dtype)
        return self._cast(result, dtype)

    def _cast(self, x: Operand, dtype: torch.dtype) -> Value:
        if not isinstance(x, Value):
            return self.constant(x, dtype)
        if dtype in (x.dtype, value_type(x.dtype)):
            return x
        if x.dtype == torch.float64 and dtype.is_floating_point and self.emitter[x].op == "scalar":
            # A Python float asks no float64 of the device.
            source, _ = self.emitter.scalars.items[self.emitter[x].slot]
            return self._cast(self.emitter.scalar(source, torch.float32), dtype)
        return self.emitter.cast(x, dtype)

    def constant(self, value: Any, dtype: torch.dtype) -> Value:
        if dtype.is_floating_point:
            # As in eager mode, a number beside a half keeps the digits of a float32.
            return self.emitter.constant(float(value), value_type(dtype))
        if dtype == torch.bool:
            return self.emitter.constant(bool(value), dtype)
        limits = torch.iinfo(dtype if dtype in VALUE_TYPES else torch.int64)
        if not math.isfinite(value):
            return self.emitter.constant(limits.max if value > 0 else limits.min, dtype)
        return self.emitter.constant((int(value) - limits.min) % 2**limits.bits + limits.min, dtype)

    def inline_asm_elementwise(self, *operands: Value, asm: str, dtype: torch.dtype, **others: Any) -> Value:
        """`asm` names a formula, and `dtype` is the common one of its operands: see `_formula_lowering`."""
        formula = _formulas.named(asm)
        if formula is None:
            raise NotImplementedError("npukit has no translation for inline assembly in Inductor's loops")
        return self._emit_formula(formula, dtype, operands)

    def to_dtype(
        self, x: Value, dtype: torch.dtype, src_dtype: torch.dtype | None = None, use_compute_types: bool = True
    ) -> Value:
        if src_dtype in HALVES and x.dtype == torch.float32:  # Eager mode would have stored it.
            x = self._cast(x, src_dtype)
        result = self._cast(x, dtype)
        # The value is the same, but arithmetic on it must no longer wrap.
        return result if result.dtype == dtype or dtype.is_floating_point else result._replace(dtype=dtype)

    def to_dtype_bitcast(self, x: Value, dtype: torch.dtype, src_dtype: torch.dtype) -> Value:
        x = self.to_dtype(x, src_dtype)
        if not dtype.is_floating_point and not src_dtype.is_floating_point:
            return self.to_dtype(x, dtype)
        if dtype.itemsize >= 4 and {dtype, src_dtype} <= VALUE_TYPES.keys():
            return self.emitter.value(self.emitter.builder.bitcast(x.id))
        return self.emitter.call(f"view_{name_of(src_dtype)}", dtype, x)

    def where(self, condition: Value, a: Operand, b: Operand) -> Value:
        dtype = self._common_dtype((a, b))
        choices = [self._cast(x, value_type(dtype)) for x in (a, b)]
        return self.emitter.apply("select", condition, *choices)._replace(dtype=dtype)

    def identity(self, x: Value) -> Value:
        return x

    def gt(self, a: Operand, b: Operand) -> Value:
        return self.lt(b, a)

    def ge(self, a: Operand, b: Operand) -> Value:
        return self.le(b, a)

    def logical_not(self, x: Value) -> Value:
        return self._apply("not", self._cast(x, torch.bool))

    def _logical(self, op: str, a: Value, b: Value) -> Value:
        return self._apply(op, self._cast(a, torch.bool), self._cast(b, torch.bool))

    logical_and = functools.partialmethod(_logical, "and")
    logical_or = functools.partialmethod(_logical, "or")
    logical_xor = functools.partialmethod(_logical, "xor")

    def isinf(self, x: Value) -> Value:
        return self.eq(self.abs(x), math.inf)

    def square(self, x: Value) -> Value:
        return self.mul(x, x)

    def ldexp(self, x: Value, exponent: Value) -> Value:
        # In two steps, since one power may not be a finite number.
        power = self._cast(exponent, self._common_dtype((x, 1.0)))
        half = self.floor(self.mul(power, 0.5))
        return self.mul(self.mul(x, self.exp2(half)), self.exp2(self.sub(power, half)))

    def frexp(self, x: Value) -> tuple[Value, Value]:
        return self._call("mantissa", x), self.emitter.call("exponent", torch.int32, x)

    def truediv(self, a: Operand, b: Operand) -> Value:
        dtype = self._common_dtype((a, b, 1.0))
        return self._apply("div", self._cast(a, dtype), self._cast(b, dtype))

    div_rn = int_truediv = truediv

    def _safe_divisor(self, b: Value) -> Value:
        """An integer division by zero is a fault, and what is masked out may well be zero."""
        if self.mask and not b.dtype.is_floating_point and self.emitter[b].op not in ("constant", "scalar"):
            return self.where(self.mask, b, 1)
        return b

    def truncdiv(self, a: Value, b: Value) -> Value:
        return self.trunc(self._apply("div", a, self._safe_divisor(b)))

    def fmod(self, a: Value, b: Value) -> Value:
        return self._apply("rem", a, self._safe_divisor(b))

    mod = fmod

    def remainder(self, a: Value, b: Value) -> Value:
        return self._formula("remainder.Tensor", a, self._safe_divisor(b))

    def floordiv(self, a: Value, b: Value) -> Value:
        if self._common_dtype((a, b)).is_floating_point:
            return self.floor(self._apply("div", a, b))
        return self._formula("floor_divide", a, self._safe_divisor(b))

    def _word(self, seed: Value, index: Value, draw: int) -> Value:
        args = [self._cast(x, torch.int64).id for x in (seed, draw, index)]
        return self.emitter.value(self.emitter.builder.philox(*args))

    def rand(self, seed: Value, index: Value, draw: int = 0) -> Value:
        return self.mul(self.and_(self._word(seed, index, draw), 2**24 - 1), 2.0**-24)

    def randn(self, seed: Value, index: Value) -> Value:
        radius = self.sqrt(self.mul(self.log(self.sub(1.0, self.rand(seed, index))), -2.0))
        return self.mul(radius, self.cos(self.mul(self.rand(seed, index, 1), 2 * math.pi)))

    def randint64(self, seed: Value, index: Value, low: Value, high: Value) -> Value:
        upper, lower = (self.to_dtype(self._word(seed, index, draw), torch.int64) for draw in range(2))
        bits, span = self.or_(self.lshift(upper, 32), self.and_(lower, 2**32 - 1)), self.sub(high, low)
        # A span of 2^63 or more has wrapped. Both it and the bits are then read as unsigned.
        wide = self.where(self.and_(self.lt(bits, 0), self.ge(bits, span)), self.sub(bits, span), bits)
        return self.add(low, self.where(self.lt(span, 0), wide, self.fmod(self.and_(bits, 2**63 - 1), span)))
