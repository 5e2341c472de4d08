"""Core's builder as Python sees it, and the form in which generated code keeps a program."""

import base64
import zlib

import pytest
import torch

from _npukit import vm
from inductor.tests.support import check, fused, randn
from npukit.inductor import _encoding, _formulas, _graph_pass, _launching


def access(buffer):
    return vm.Access(buffer, 0, "float32", vm.Scope.ROW)


def doubling():
    builder = vm.Builder()
    builder.store(access(1), builder.apply("mul", [builder.load(access(0)), vm.Literal(2)]))
    return builder.finish()[0]


def test_a_finished_program_is_optimized_and_says_which_slots_are_left():
    builder = vm.Builder()
    builder.apply("exp", [builder.load(access(0))])
    x = builder.load(access(1))
    square = builder.apply("mul", [x, x])
    assert builder.apply("mul", [builder.load(access(1)), x]) == square
    builder.store(access(2), builder.apply("add", [square, builder.scalar(5, "int32")]))
    program, buffers, maps, scalars = builder.finish()
    assert str(program).splitlines() == [
        "row     %0 = load.float32 b0[m0]",
        "uniform %1 = scalar.int32 s0",
        "uniform %2 = cast.float32 %1",
        "row     %3 = fma.float32 %0, %0, %2",
        "row     store.float32 b1[m0], %3",
    ]
    assert (buffers, maps, scalars) == ([1, 2], [0], [5])


@pytest.mark.parametrize(("number", "dtype"), [(True, "bool"), (1, "int32"), (2**40, "int64"), (1.0, "float32")])
def test_a_literal_promotes_by_its_python_type(number, dtype):
    builder = vm.Builder()
    assert builder[builder.apply("max", [builder.scalar(0, "bool"), vm.Literal(number)])].dtype == dtype


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda builder: builder.apply("neg", [1]), IndexError, "no value 1"),
        (lambda builder: builder.apply("frob", [0]), ValueError, 'no opcode "frob"'),
        (lambda builder: builder.apply("add", [0]), ValueError, "add is no arithmetic on 1 operands"),
        (lambda builder: builder.apply("store", [0]), ValueError, "store is no arithmetic"),
        (lambda builder: builder.cast(0, "complex64"), ValueError, 'no dtype "complex64"'),
        (lambda builder: builder.reduce("mean", 0), ValueError, 'no combine "mean"'),
        (lambda builder: builder.call(0, "float32", [0] * 4), ValueError, "one to three operands, not 4"),
        (lambda builder: [builder.bitcast(0) for _ in range(2**16)], vm.CapacityError, "at most 65535"),
    ],
)
def test_the_builder_names_what_it_cannot_take(misuse, error, message):
    builder = vm.Builder()
    builder.load(access(0))
    with pytest.raises(error, match=message):
        misuse(builder)


def damaged(program):
    serialized = bytearray(program.serialize())
    serialized[-1] ^= 1
    return base64.b64encode(zlib.compress(serialized)).decode()


@pytest.mark.parametrize("maker", [_launching.program, _launching.unfused])
@pytest.mark.parametrize("write", [str, damaged, lambda program: _encoding.encode(program)[:-8]])
def test_a_listing_or_a_damaged_program_is_not_loaded(maker, write):
    with pytest.raises(ValueError, match=r"fused_mul cannot be read.*Delete Inductor's cache"):
        maker("fused_mul", "npu:0", write(doubling()))


def test_a_program_that_breaks_the_rules_is_not_launched():
    builder = vm.Builder()
    builder.store(access(1), builder.call(0, "float32", [builder.load(access(0))]))
    with pytest.raises(ValueError, match="fused_call is malformed"):
        _launching.program("fused_call", "npu:0", _encoding.encode(builder.finish()[0]))


@pytest.mark.parametrize(("owner", "name"), [(_formulas, "PATH"), (vm, "__file__")])
def test_other_formulas_or_another_builder_give_another_cache_key(owner, name, monkeypatch, tmp_path):
    monkeypatch.setattr(_graph_pass, "_source_digest", _graph_pass._source_digest.__wrapped__)
    before = _graph_pass.Prepare().uuid()
    (other := tmp_path / "other").write_text("{}")
    monkeypatch.setattr(owner, name, other)
    assert _graph_pass.Prepare().uuid() != before


def test_a_group_with_more_instructions_than_a_program_takes_is_launched_loop_by_loop():
    def function(x):
        for _ in range(48):
            x = torch.special.i0e(x)
        return x

    launches = check(function, randn(50))
    assert fused(launches) == sum(launches.values()) > 1
