"""Turns the bodies of Inductor's loops into one program. Inductor names the public methods, and calls them."""

import functools
from collections.abc import Callable
from typing import Any, cast

import sympy
import torch
from torch._inductor.virtualized import V
from torch.utils._sympy.symbol import SymT, make_symbol

from _npukit import vm
from npukit.inductor._arithmetic import Arithmetic, Operand
from npukit.inductor._dtypes import name_of, value_type
from npukit.inductor._emitting import Emitted, Map, Place, Value
from npukit.inductor._space import Expr, Space

ROW, ELEMENT = vm.Scope.ROW, vm.Scope.ELEMENT

COMBINES = {"sum": "sum", "prod": "product", "min": "least", "max": "greatest", "any": "greatest", "xor_sum": "parity"}
COMBINES |= {"argmin": "least", "argmax": "greatest"}

# The operation for each kind of sympy expression. Those of two arguments take any number.
FUNCTIONS = {
    "Add": "add",
    "Mul": "mul",
    "Min": "minimum",
    "Max": "maximum",
    "And": "and_",
    "Or": "or_",
    "Abs": "abs",
    "Not": "logical_not",
    "Mod": "remainder",
    "PythonMod": "remainder",
    "FloorDiv": "floordiv",
    "CleanDiv": "truncdiv",
    "Pow": "pow",
    "PowByNatural": "pow",
    "FloatPow": "pow",
    "FloatTrueDiv": "truediv",
    "Equality": "eq",
    "Unequality": "ne",
    "StrictLessThan": "lt",
    "LessThan": "le",
    "StrictGreaterThan": "gt",
    "GreaterThan": "ge",
    "LShift": "lshift",
    "RShift": "rshift",
    "TruncToFloat": "trunc",
    **{f"BitwiseFn_bitwise_{name}": f"bitwise_{name}" for name in ("and", "or", "xor")},
}
TO_INTEGER = {"TruncToInt": "trunc", "FloorToInt": "floor", "CeilToInt": "ceil", "RoundToInt": "round"}
TO_INTEGER |= {"floor": "floor", "ceiling": "ceil"}


class UnfusableError(Exception):
    """The loops of a group have to run one after another."""


class Loops(Arithmetic):
    """Inductor's `OpsHandler` for a group of fused loops over one space."""

    def __init__(self, space: Space, device: torch.device) -> None:
        super().__init__()
        self._space, self._device = space, device
        self._scope = ROW
        self._computed: dict[Expr, tuple[Value, Value | None]] = {}  # Indices from data, and whether each is in range.
        self._stored: dict[str, tuple[Expr, Value | None]] = {}  # By the buffer's own name.
        self._stores: dict[str, Callable[[], None]] = {}  # Put off until it is known which buffers are needed.

    def add_body(self, body: Any, sizes: list[Expr]) -> None:
        runs = self._space.fit(sizes) or []
        self._scope = ELEMENT if runs and runs[-1].stop > self._space.parallel_rank else ROW
        with V.set_ops_handler(cast(Any, self)):
            body(self._space.indices(sizes))

    def written(self) -> list[str]:
        return list(self._stores)

    def finish(self, unneeded: set[str]) -> Emitted:
        for name, store in self._stores.items():
            if name not in unneeded:
                store()
        return self.emitter.finish()

    def output(self, *results: Any) -> None:
        pass

    # Indices

    def _scope_of(self, steps: Map) -> vm.Scope:
        return ELEMENT if any(step != 0 for step in steps[1 + self._space.parallel_rank :]) else ROW

    def _value_of(self, expr: Expr, dtype: torch.dtype = torch.int64) -> Value:
        """`dtype` is the type to prefer."""
        if expr in self._computed:
            return self._computed[expr][0]
        if not isinstance(expr, sympy.Expr):
            dtype = torch.bool
        elif not expr.is_integer and not dtype.is_floating_point:
            dtype = torch.float64
        if not expr.free_symbols:
            return self.constant(bool(expr) if dtype == torch.bool else int(expr) if expr.is_integer else expr, dtype)
        if not expr.has(*self._space.variables, *self._computed):
            return self.emitter.scalar(V.graph.wrapper_code.codegen_sizevar(expr), dtype)
        if expr.is_integer:
            dtype = dtype if dtype == torch.int32 else torch.int64
            steps, rest = self._space.affine(expr, list(self._computed))
            if any(step != 0 for step in steps[1:]):
                index = self.emitter.index(steps, self._scope_of(steps), dtype)
                return functools.reduce(self.add, map(self._value_of, rest), index)
        return self._function_of(expr, dtype if dtype.is_floating_point else torch.float64)

    def _function_of(self, expr: Expr, real: torch.dtype) -> Value:
        kind = type(expr).__name__
        if kind == "Piecewise":
            result = self._value_of(expr.args[-1].expr)
            for choice, condition in reversed(expr.args[:-1]):
                result = self.where(self._value_of(condition), self._value_of(choice), result)
            return result
        args = [self._value_of(arg, torch.int64 if arg.is_integer else real) for arg in expr.args]
        if kind == "ModularIndexing":
            quotient = args[0] if expr.args[1] == 1 else self._floor_divide(expr.args[0], *args[:2])
            return (self.fmod if expr.args[0].is_nonnegative else self.remainder)(quotient, args[2])
        if kind == "FloorDiv" and expr.args[1].is_positive:
            return self._floor_divide(expr.args[0], *args)
        if kind in TO_INTEGER:
            return self.to_dtype(getattr(self, TO_INTEGER[kind])(args[0]), torch.int64)
        if kind == "Where":
            return self.where(*args)
        if not expr.is_integer and isinstance(expr, sympy.Expr):
            args = [self.to_dtype(arg, real) for arg in args]
        if kind in ("ToFloat", "IntTrueDiv"):
            return functools.reduce(self.truediv, args)
        operation = getattr(self, FUNCTIONS.get(kind, kind.removeprefix("OpaqueUnaryFn_")))
        return functools.reduce(operation, args) if len(args) > 1 else cast(Value, operation(*args))

    def _floor_divide(self, dividend: Expr, a: Value, b: Value) -> Value:
        return self.truncdiv(a, b) if dividend.is_nonnegative else self.floordiv(a, b)

    def index_expr(self, expr: Expr, dtype: torch.dtype) -> Value:
        return self.to_dtype(self._value_of(self._space.simplified(sympy.sympify(expr)), value_type(dtype)), dtype)

    value_expr = index_expr

    def _narrowed(self, x: Operand) -> Value | None:
        """An index or a constant as an int32, if it is known to fit."""
        if not isinstance(x, Value) or x.dtype != torch.int64:
            return None
        source = self.emitter[x]
        if source.op == "constant" and abs(source.immediate) < 2**31:
            return self.constant(source.immediate, torch.int32)
        if source.op == "index":
            steps = self.emitter.maps.items[source.map]
            reach = sympy.Add(*(abs(a * b) for a, b in zip(steps, [1, *self._space.sizes], strict=True)))
            if reach.is_Integer and reach < 2**31:
                return self.emitter.index(steps, source.scope, torch.int32)
        return None

    def _apply(self, op: str, *operands: Operand) -> Value:
        """Masks are comparisons of indices, of which a vector holds twice as many in int32."""
        narrow = [value for x in operands if op in vm.COMPARISONS and (value := self._narrowed(x))]
        return super()._apply(op, *(narrow if len(narrow) == len(operands) else operands))

    def _check(self, index: Value, size: Expr, signed: bool) -> Value:
        return self.emitter.check_index(index, self._value_of(sympy.sympify(size)), signed, self.mask)

    def check_bounds(self, expr: Expr, size: Expr, lower: bool, upper: bool) -> None:
        if lower or upper:
            self._check(self.index_expr(expr, torch.int64), size, False)

    def indirect_indexing(self, x: Value, size: Expr, check: bool = True, wrap_neg: bool = True) -> Expr:
        index = self.to_dtype(x, torch.int64)
        valid = self._check(index, size, wrap_neg) if check else None
        if wrap_neg:
            index = self.where(self.lt(index, 0), self.add(index, self.index_expr(size, torch.int64)), index)
        symbol = make_symbol(SymT.TMP, len(self._computed), integer=True, nonnegative=True)
        self._computed[symbol] = index, valid
        return symbol

    # Memory

    def _place(self, index: Expr) -> Place:
        steps, rest = self._space.affine(index, list(self._computed))
        conditions = [self.mask, *(valid for symbol, (_, valid) in self._computed.items() if index.has(symbol))]
        known = [condition for condition in conditions if condition]
        offset = functools.reduce(self.add, map(self._value_of, rest)) if rest else None
        predicate = functools.reduce(self.and_, known) if known else None
        return Place(steps, offset, predicate)

    def _is_same_element(self, first: Expr, second: Expr) -> bool:
        a, b = self._place(first), self._place(second)
        return a.map == b.map and a.offset == b.offset

    def load(self, name: str, index: Expr) -> Value:
        index, dtype = self._space.simplified(sympy.sympify(index)), V.graph.get_dtype(name)
        name = V.graph.scheduler.mutation_real_name.get(name, name)
        if name in self._stored:
            stored_index, value = self._stored[name]
            if value is None or not self._is_same_element(stored_index, index):
                raise UnfusableError
            return self._cast(value, dtype)
        is_remote = V.graph.get_buffer(name).get_device() != self._device
        if is_remote and not index.has(*self._space.variables, *self._computed):
            offset = V.graph.wrapper_code.codegen_sizevar(index)
            return self.emitter.scalar(f"reinterpret_tensor({name}, (), (), {offset}).item()", dtype)
        place = self._place(index)
        source = self.emitter.access((name, dtype), place, self._scope_of(place.map))
        return Value(self.emitter.builder.load(source), dtype)

    def load_seed(self, name: str, offset: int) -> Value:
        return self.load(name, offset)

    def store(
        self, name: str, index: Expr, value: Value, mode: str | None = None, scope: vm.Scope | None = None
    ) -> None:
        index, dtype = self._space.simplified(sympy.sympify(index)), V.graph.get_buffer(name).get_dtype()
        real = V.graph.scheduler.mutation_real_name.get(name, name)
        if real in self._stored:
            raise UnfusableError
        is_reinterpreted = dtype != V.graph.get_dtype(real)  # A write through `view(dtype)`.
        target = f"{real}.view({dtype})" if is_reinterpreted else real
        self._stored[real] = index, None if mode or is_reinterpreted else value
        access = self.emitter.access((target, dtype), self._place(index), self._scope if scope is None else scope)
        if mode:
            term = self._cast(value, value_type(dtype))
            self._stores[name] = functools.partial(self.emitter.builder.atomic, "sum", access, term.id)
        else:
            stored = self._cast(self._unrounded(value, dtype), value_type(dtype))
            self._stores[name] = functools.partial(self.emitter.builder.store, access, stored.id)

    def _unrounded(self, value: Value, dtype: torch.dtype) -> Value:
        """The value before a cast that only narrows it to `dtype`, as a store does anyway."""
        source = self.emitter[value]
        before = source.args[0]
        if source.op != "cast" or source.dtype != name_of(dtype) or before is None:
            return value
        wide = self.emitter.value(before)
        return wide if value_type(wide.dtype) == value_type(dtype) else value

    def store_reduction(self, name: str, index: Expr, value: Value) -> None:
        self.store(name, index, value, scope=ROW)

    def masked(self, mask: Value, body: Callable[[], Value], other: Any) -> Value:
        outer, mask = self.mask, self._cast(mask, torch.bool)
        self.mask = self.and_(outer, mask) if outer else mask
        inside, self.mask = body(), outer
        if not isinstance(inside, Value):
            inside = self.constant(inside, torch.float32 if isinstance(inside, float) else torch.int64)
        source = self.emitter[inside]
        if source.op == "load" and source.args[2] == mask.id and other == 0:  # A skipped load gives that.
            return inside
        return self.where(mask, inside, other if isinstance(other, Value) else self.constant(other, inside.dtype))

    def device_assert_async(self, condition: Value, message: str) -> Value:
        holds = self.logical_or(condition, self.logical_not(self.mask)) if self.mask else condition
        self.emitter.builder.assert_(holds.id, self.emitter.messages.number(message))
        return condition

    # Reductions

    def _reduce(self, combine: str, x: Value) -> Value:
        if x.dtype == torch.bool and combine in ("sum", "product"):
            x = self.to_dtype(x, torch.int64)
        return self.emitter.value(self.emitter.builder.reduce(combine, x.id))

    def reduction(self, dtype: torch.dtype, src_dtype: torch.dtype, kind: str, x: Any) -> Any:
        space = self._space
        reduced = range(space.parallel_rank, len(space.sizes))
        if kind == "welford_reduce":
            count = self.index_expr(sympy.Mul(*space.sizes[space.parallel_rank :]), value_type(dtype))
            mean = self.truediv(self._reduce("sum", x), count)
            return mean, self._reduce("sum", self.square(self.sub(x, mean))), count
        if kind not in COMBINES:
            raise NotImplementedError(f"npukit has no translation for the reduction {kind} of Inductor's loops")
        if kind.startswith("arg"):
            x, index = x if not isinstance(x, Value) else (x, self.index_expr(space.position(reduced), torch.int64))
            x = self._cast(x, src_dtype)  # Rounding makes ties.
            return self.emitter.value(self.emitter.builder.arg_reduce(COMBINES[kind], x.id, index.id))
        total = self._reduce(COMBINES[kind], self._cast(x, torch.bool if kind == "any" else value_type(src_dtype)))
        return total if dtype.is_floating_point else self.to_dtype(total, dtype)
