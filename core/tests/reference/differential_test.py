"""Results and gradients at medium sizes, against the CPU's. With TEST_EVERYTHING=1 it takes more seeds."""

import pytest

import npukit
from core.tests import declines
from core.tests.reference.compare import Check
from core.tests.reference.medium import FAMILIES, Draw
from core.tests.reference.share import EVERYTHING

SEEDS = 21 if EVERYTHING else 2


@pytest.mark.parametrize("seed", [pytest.param(0, marks=pytest.mark.smoke), *range(1, SEEDS)])
@pytest.mark.parametrize("family", FAMILIES)
def test_medium_sizes(family, seed):
    function, *arguments = FAMILIES[family](Draw(family, seed))
    npukit.reset_counts()
    Check(function, tuple(arguments), strides=False).run()
    declines.expect(declines.counted())
