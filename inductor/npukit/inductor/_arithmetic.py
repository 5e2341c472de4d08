"""The operations of Inductor's loops that only compute, in terms of instructions. Inductor names the methods."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from npukit.inductor._program import VALUE_TYPES, Program, Value, value_type

HALVES = (torch.float16, torch.bfloat16)
TYPES = [torch.bool, torch.int32, torch.int64, torch.float32, torch.float64]  # Each is promoted to those after it.

ELEMENTARY = """
    sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf erfc lgamma
    atan2 hypot copysign
""".split()  # noqa: SIM905
ROUNDING = ("floor", "ceil", "trunc", "round")
COMPARISONS = ("eq", "ne", "lt", "le")
# These take bools as they are, and their results fit the dtype of their arguments.
CLOSED = ("min", "max", "and", "or", "xor")

# Operations that are one instruction.
INSTRUCTIONS = {name: name for name in (*ELEMENTARY, *COMPARISONS, "add", "sub", "mul", "neg", "abs", "pow", "fma")} | {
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

Operand = Value | float


class Arithmetic:
    def __init__(self) -> None:
        self.program = Program()
        self.mask: Value | None = None  # Where it is false, nothing may be touched and no fault raised.

    def __getattr__(self, name: str) -> Callable[..., Value]:
        if name in INSTRUCTIONS:
            return functools.partial(self._apply, INSTRUCTIONS[name])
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
        return self.program.emit(f"call.{name}", dtype, *(self._cast(x, dtype) for x in operands))

    def _common_dtype(self, operands: tuple[Operand, ...]) -> torch.dtype:
        dtypes = {x.dtype for x in operands if isinstance(x, Value)}
        if any(isinstance(x, float) for x in operands):
            dtypes.add(torch.float32)
        if len(dtypes) == 1 and not (dtype := next(iter(dtypes))).is_floating_point:
            return dtype
        return max(map(value_type, dtypes), key=TYPES.index)

    def _apply(self, op: str, *operands: Operand) -> Value:
        result = self._common_dtype(operands)
        if op in ELEMENTARY and not result.is_floating_point:
            result = torch.float32
        keeps = op in CLOSED or op in COMPARISONS or (op == "not" and result == torch.bool)
        dtype = torch.int32 if result == torch.bool and not keeps else value_type(result)
        args = [self._cast(x, dtype) for x in operands]
        if keeps:
            return self.program.emit(op, torch.bool if op in COMPARISONS else result, *args)
        return self._cast(self.program.emit(op, dtype, *args), result)  # Narrow integers wrap.

    def _cast(self, x: Operand, dtype: torch.dtype) -> Value:
        if not isinstance(x, Value):
            return self.constant(x, dtype)
        if dtype in (x.dtype, value_type(x.dtype)):
            return x
        source = self.program[x]
        if source.op == "scalar" and x.dtype == torch.float64 and dtype.is_floating_point:
            # A Python float asks no float64 of the device.
            return self._cast(self.program.emit("scalar", torch.float32, detail=source.detail), dtype)
        return self.program.emit("cast", dtype, x)

    def constant(self, value: Any, dtype: torch.dtype) -> Value:
        if dtype.is_floating_point:
            # As in eager mode, a number beside a half keeps the digits of a float32.
            return self.program.emit("constant", value_type(dtype), detail=repr(float(value)))
        if dtype == torch.bool:
            return self.program.emit("constant", dtype, detail=str(bool(value)).lower())
        limits = torch.iinfo(dtype if dtype in VALUE_TYPES else torch.int64)
        whole = int(value) if math.isfinite(value) else limits.max if value > 0 else limits.min
        return self.program.emit("constant", dtype, detail=str((whole - limits.min) % 2**limits.bits + limits.min))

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
            return self.program.emit("bitcast", dtype, x)
        return self.program.emit(f"call.view_{str(src_dtype).removeprefix('torch.')}", dtype, x)

    def where(self, condition: Value, a: Operand, b: Operand) -> Value:
        dtype = self._common_dtype((a, b))
        args = (self._cast(x, value_type(dtype)) for x in (a, b))
        return self.program.emit("select", dtype, self._cast(condition, torch.bool), *args)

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

    def isnan(self, x: Value) -> Value:
        return self.ne(x, x)

    def isinf(self, x: Value) -> Value:
        return self.eq(self.abs(x), math.inf)

    def signbit(self, x: Value) -> Value:
        return self.lt(self.copysign(1.0, x), 0)

    def sign(self, x: Value) -> Value:
        return x if x.dtype == torch.bool else self.where(self.lt(x, 0), -1, self._cast(self.gt(x, 0), x.dtype))

    def relu(self, x: Value) -> Value:
        return self.maximum(x, 0)

    def square(self, x: Value) -> Value:
        return self.mul(x, x)

    def reciprocal(self, x: Value) -> Value:
        return self.truediv(1.0, x)

    def rsqrt(self, x: Value) -> Value:
        return self.reciprocal(self.sqrt(x))

    def sigmoid(self, x: Value) -> Value:
        return self.reciprocal(self.add(self.exp(self.neg(x)), 1))

    def ldexp(self, x: Value, exponent: Value) -> Value:
        # In two steps, since one power may not be a finite number.
        power = self._cast(exponent, self._common_dtype((x, 1.0)))
        half = self.floor(self.mul(power, 0.5))
        return self.mul(self.mul(x, self.exp2(half)), self.exp2(self.sub(power, half)))

    def frexp(self, x: Value) -> tuple[Value, Value]:
        return self._call("mantissa", x), self.program.emit("call.exponent", torch.int32, x)

    def truediv(self, a: Operand, b: Operand) -> Value:
        dtype = self._common_dtype((a, b, 1.0))
        return self._apply("div", self._cast(a, dtype), self._cast(b, dtype))

    div_rn = int_truediv = truediv

    def _divide(self, op: str, a: Value, b: Value) -> Value:
        if self.mask and not b.dtype.is_floating_point and self.program[b].op not in ("constant", "scalar"):
            b = self.where(self.mask, b, 1)
        return self._apply(op, a, b)

    def truncdiv(self, a: Value, b: Value) -> Value:
        return self.trunc(self._divide("div", a, b))

    def fmod(self, a: Value, b: Value) -> Value:
        return self._divide("rem", a, b)

    mod = fmod

    def _overshoots(self, rest: Value, divisor: Value) -> Value:
        """Whether a truncating division that left `rest` rounded up."""
        return self.and_(self.ne(rest, 0), self.ne(self.lt(rest, 0), self.lt(divisor, 0)))

    def remainder(self, a: Value, b: Value) -> Value:
        rest = self.fmod(a, b)
        return self.where(self._overshoots(rest, b), self.add(rest, b), rest)

    def floordiv(self, a: Value, b: Value) -> Value:
        if (quotient := self._divide("div", a, b)).dtype.is_floating_point:
            return self.floor(quotient)
        return self.where(self._overshoots(self.sub(a, self.mul(quotient, b)), b), self.sub(quotient, 1), quotient)

    def _word(self, seed: Value, index: Value, draw: int) -> Value:
        args = (self._cast(x, torch.int64) for x in (seed, draw, index))
        return self.program.emit("philox", torch.int32, *args)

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
