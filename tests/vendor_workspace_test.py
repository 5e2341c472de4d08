"""A vendor's own Bazel workspace gets the tests of its driver from this repository."""

import os
import subprocess
from pathlib import Path

import pytest

from core.tests.support import run_python

CHECKOUT = Path(__file__).resolve().parents[1]
WORKSPACE = """
local_repository(name = "npukit", path = {path!r})

load("@npukit//tools/toolchain:repositories.bzl", "npukit_repositories")

npukit_repositories()

register_toolchains("@toolchain//:cc_toolchain", "@pip//:py_toolchain")
"""


@pytest.fixture
def bazel(tmp_path):
    folder = tmp_path / "chip"
    assert run_python("-m", "npukit", "new-driver", folder).returncode == 0
    (folder / "WORKSPACE").write_text(WORKSPACE.format(path=str(CHECKOUT)))
    # The sandbox would hide a checkout under /tmp.
    (folder / ".bazelrc").write_text(f'import "{CHECKOUT}/.bazelrc"\nbuild --sandbox_add_mount_pair="{CHECKOUT}"\n')
    environment = {
        name: value for name, value in os.environ.items() if name in ("HOME", "PATH", "NPUKIT_CACHE", "XDG_CACHE_HOME")
    }

    def bazel(*arguments):
        result = subprocess.run(
            [CHECKOUT / "tools/bazel", *arguments], cwd=folder, env=environment, capture_output=True, text=True
        )
        assert result.returncode == 0, (result.stdout + result.stderr)[-5000:]
        return result.stdout

    yield bazel
    bazel("clean", "--expunge")


def test_one_macro_gives_tagged_tests(bazel, tmp_path):
    targets = bazel("query", "attr(tags, hw-chip, tests(//...))").split()
    assert targets == [f"//:chip_{suite}_test" for suite in ("conformance", "differential", "opinfo", "ops")]
    bazel("build", "--nobuild", "//...")
    # The op tests need all of core to be built again.
    chosen = targets if os.environ["TEST_EVERYTHING"] == "1" else targets[:1]
    assert bazel("test", "--config=all", *chosen).count("PASSED") == len(chosen)

    # The list is optional.
    build = tmp_path / "chip/BUILD.bazel"
    before, _, after = build.read_text().partition('declines = "declines.txt",')
    assert after
    build.write_text(before + after)
    bazel("build", "--nobuild", "//...")
