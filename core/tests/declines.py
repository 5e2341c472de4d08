"""Holds a suite to the fallbacks and splits that its driver's list allows. See `driver_tests` in tools/driver.bzl.

Outside `driver_tests`, which sets TEST_SUITE, the driver is the host's and none is allowed.
"""

import os
from fnmatch import fnmatchcase
from pathlib import Path

import npukit
from _npukit.conformance import declines

SUITE = os.environ.get("TEST_SUITE")
LIST = os.environ.get("TEST_DECLINES")
PATTERNS = declines.patterns(SUITE, Path(LIST)) if LIST else []
# A driver need not have a list.
IS_CHECKED = bool(LIST) or not SUITE
# All that the suite has met so far.
met = set()


def counted():
    """The ops that fell back since the counts were reset, such as `add` or `instruction::load`, and `split::add`."""
    fallbacks = {name.removeprefix("aten::") for name in npukit.fallback_counts()}
    return fallbacks | {f"split::{name}" for name in npukit.split_counts()}


def expect(names):
    met.update(names)
    unlisted = sorted(name for name in names if not any(fnmatchcase(name, pattern) for pattern in PATTERNS))
    advice = f" If that is right, add them under [{SUITE}] in {LIST}." if LIST else ""
    assert not (IS_CHECKED and unlisted), f"The driver is not expected to decline: {' '.join(unlisted)}.{advice}"


def unmet_patterns():
    return [pattern for pattern in PATTERNS if not any(fnmatchcase(name, pattern) for name in met)]
