"""The driver that NPUKIT_DRIVER names, a test for each check. `driver_tests` in tools/driver.bzl runs this."""

import os

import pytest

from _npukit import drivers
from _npukit.conformance import checks, runner

TIERS = dict(checks.tiers())
TIMEOUT = 300


@pytest.fixture(scope="module")
def results(request):
    chosen = {item.callspec.params["name"] for item in request.session.items}
    library = drivers.find(os.environ["NPUKIT_DRIVER"])
    return {
        result.name: result
        for result in runner.run(library, {name: TIERS[name] for name in TIERS if name in chosen}, TIMEOUT)
    }


@pytest.mark.parametrize("name", TIERS)
def test_conforms(name, results):
    assert results[name].outcome != "failed", results[name].text
    # Declining is no failure, unless the driver is known to take this.
    if name.startswith(tuple(os.environ.get("TEST_TAKES", "").split())):
        assert results[name].outcome == "passed", results[name].text
