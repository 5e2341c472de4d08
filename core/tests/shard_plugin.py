"""A pytest plugin that shares tests among processes: it keeps one in every TEST_SHARDS, from number TEST_SHARD on."""

import os

import pytest

SHARDS = int(os.environ.get("TEST_SHARDS", "1"))
SHARD = int(os.environ.get("TEST_SHARD", "0"))
HAD_TESTS = pytest.StashKey[bool]()


@pytest.hookimpl(trylast=True)  # After -k and -m.
def pytest_collection_modifyitems(config, items):
    config.stash[HAD_TESTS] = bool(items)
    items[:] = items[SHARD::SHARDS]


def pytest_sessionfinish(session, exitstatus):
    """There may be more shards than tests."""
    if exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and session.config.stash.get(HAD_TESTS, False):
        session.exitstatus = pytest.ExitCode.OK
