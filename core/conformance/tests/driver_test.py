"""The driver that NPUKIT_DRIVER names, a test for each check. `driver_tests` in tools/driver.bzl runs this."""

import os
from pathlib import Path

import pytest

from _npukit import drivers
from _npukit.conformance import checks, declines, runner

TIERS = dict(checks.tiers())
TIMEOUT = 300
LIST = os.environ.get("TEST_DECLINES")
# These families take long to compile, so the smoke cases have one check of each.
SLOW_FAMILIES = ("accesses.", "folds.", "instructions.", "kernels.matmul", "random.", "sizes.")
SAMPLES = {"accesses.int16", "folds.reduce.sum", "instructions.add", "random.0", "sizes.large_matmul"}


def case(name):
    is_smoke = name in SAMPLES or not name.startswith(SLOW_FAMILIES)
    return pytest.param(name, marks=[pytest.mark.smoke] if is_smoke else [])


@pytest.fixture(scope="module")
def expected():
    return declines.amounts(Path(LIST), TIERS) if LIST else None


@pytest.fixture(scope="module")
def results(request):
    """Of the checks that the chosen tests need."""
    needs = [item.callspec.params for item in request.session.items]
    chosen = {name: tier for name, tier in TIERS.items() if {"name": name} in needs or {"tier": tier} in needs}
    library = drivers.find(os.environ["NPUKIT_DRIVER"])
    return {result.name: result for result in runner.run(library, chosen, TIMEOUT)}


@pytest.mark.parametrize("name", [case(name) for name in TIERS])
def test_conforms(name, expected, results):
    result = results[name]
    assert result.outcome != "failed", result.text
    if name.startswith(tuple(os.environ.get("TEST_TAKES", "").split())):
        assert result.outcome == "passed", result.text
    if expected is not None and name in expected:
        found = declines.amount(result)
        advice = f'If that is right, write "{name} {found}" under [conformance] in {LIST}.'
        assert found == expected[name], f"It declined {found}, not {expected[name]}. {advice} {result.text}"


@pytest.mark.parametrize("tier", [1, 2])
def test_a_tier_that_is_offered_takes_something(tier, results):
    """With any list, or none."""
    ours = [result for result in results.values() if result.tier == tier]
    lacks_entries = all(result.text.startswith("the driver has no ") for result in ours)
    assert lacks_entries or any(result.taken for result in ours), f"It declined every case of tier {tier}."
