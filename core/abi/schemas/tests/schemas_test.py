"""The table of named kernels, and what is generated from it."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from core.abi.schemas import cpp_structs, header_text, python_module
from core.abi.schemas.rows import Choice, Flag, Operand, Scalars, check_versions
from core.abi.schemas.table import ATTENTION, KERNELS

HEADER = Path("core/abi/driver.h").read_text()
VERSION_2 = replace(ATTENTION, version=2, inputs=(*ATTENTION.inputs, Operand("lengths", "B", optional=True)))


def test_the_header_is_current() -> None:
    assert header_text.updated(HEADER, KERNELS) == HEADER, "Run: tools/bazel run //core/abi:update_header"


def test_each_choice_fits_its_enumeration_in_the_header() -> None:
    choices = [attribute for kernel in KERNELS for attribute in kernel.attributes if isinstance(attribute, Choice)]
    assert choices
    for choice in choices:
        body = HEADER.partition(f"typedef enum {choice.enumeration} {{")[2].partition("}")[0]
        assert set(range(choice.count)) <= {int(value) for value in re.findall(r" = (\d+)", body)}


def test_a_second_version_stands_beside_the_first() -> None:
    kernels = [ATTENTION, VERSION_2]
    check_versions(kernels)

    header = header_text.updated(HEADER, kernels)
    assert re.findall(r'^ \* "(.*)", version (\d+)$', header, re.M) == [("attention", "1"), ("attention", "2")]
    assert header.count("[lengths[B]]") == 1
    assert header_text.updated(header, KERNELS) == HEADER

    first, second = cpp_structs.source(kernels).split("struct AttentionV2 {")
    assert '"attention", 1,' in first and "lengths" not in first
    assert '"attention", 2,' in second and "T lengths = nullptr;" in second

    module: dict[str, Any] = {}
    exec(python_module.source(kernels), module)
    assert module["NAMES"] == ("attention",)


@pytest.mark.parametrize("versions", [[2], [1, 1], [1, 3]])
def test_versions_count_from_one(versions: list[int]) -> None:
    with pytest.raises(ValueError, match='row of "attention" must have version'):
        check_versions([replace(ATTENTION, version=version) for version in versions])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": "Flash Attention"}, "must be named in lower case"),
        ({"outputs": ()}, "needs a first output"),
        ({"attributes": (*ATTENTION.attributes, Flag("mask", 0))}, 'uses the name "mask" 2 times'),
        ({"scalars": Scalars(("seed",), when="droput")}, 'depend on "droput", but no such attribute'),
    ],
)
def test_a_wrong_row_is_refused(change: dict[str, Any], message: str) -> None:
    with pytest.raises(ValueError, match=message):
        replace(ATTENTION, **change)
