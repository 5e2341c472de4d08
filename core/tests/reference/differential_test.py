"""Results and gradients at medium sizes, against the CPU's. With TEST_EVERYTHING=1 it takes more seeds."""

import itertools

import pytest

import npukit
from core.tests import declines
from core.tests.reference.compare import Check
from core.tests.reference.medium import FAMILIES, Draw
from core.tests.reference.share import EVERYTHING

SEEDS = 21 if EVERYTHING else 2
SMOKE = {("pointwise", 0), ("reductions", 0)}


@pytest.mark.parametrize(
    ("family", "seed"),
    [
        pytest.param(*case, marks=[pytest.mark.smoke] if case in SMOKE else [])
        for case in itertools.product(FAMILIES, range(SEEDS))
    ],
)
def test_medium_sizes(family, seed):
    function, *arguments = FAMILIES[family](Draw(family, seed))
    npukit.reset_counts()
    Check(function, tuple(arguments), strides=False).run()
    declines.expect(declines.counted())
