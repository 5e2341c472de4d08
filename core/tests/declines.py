"""Holds a suite to what its driver is expected to decline. See `driver_tests` in tools/driver.bzl."""

import os
import tomllib
from fnmatch import fnmatchcase
from pathlib import Path

import npukit


def read_patterns():
    if file := os.environ.get("TEST_DECLINES"):
        return tomllib.loads(Path(file).read_text()).get(os.environ["TEST_SUITE"], [])
    return []


PATTERNS = read_patterns()
# All that the suite has met so far.
met = set()


def counted():
    """The ops that fell back since the counts were reset, such as `add` or `instruction::load`, and `split::add`."""
    fallbacks = {name.removeprefix("aten::") for name in npukit.fallback_counts()}
    return fallbacks | {f"split::{name}" for name in npukit.split_counts()}


def expect(names):
    met.update(names)
    unlisted = sorted(name for name in names if not any(fnmatchcase(name, pattern) for pattern in PATTERNS))
    assert not unlisted, f"The driver is not expected to decline {unlisted}"


def unmet_patterns():
    return [pattern for pattern in PATTERNS if not any(fnmatchcase(name, pattern) for name in met)]
