"""A pytest plugin that holds each test to declines.py, for a suite that does not call it itself."""

import pytest

import npukit
from core.tests import declines


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    names = set()
    reset_counts = npukit.reset_counts

    def gather_and_reset():
        names.update(declines.counted())
        reset_counts()

    reset_counts()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(npukit, "reset_counts", gather_and_reset)  # A test may reset them many times.
        result = yield
    declines.expect(names | declines.counted())
    return result
