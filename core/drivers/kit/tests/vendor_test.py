"""The kit as a vendor has it: the files that the wheel ships, and the machine's own compiler."""

import shutil
import subprocess
from pathlib import Path

import pytest

from _npukit.conformance import checks, runner

TIMEOUT = 120
CXX = ["c++", "-std=c++20", "-Wall", "-Wextra", "-Werror", "-fPIC", "-fvisibility=hidden"]


@pytest.fixture(scope="module")
def include(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A copy, so that nothing else in the repository is within reach."""
    folder = tmp_path_factory.mktemp("installed") / "include"
    shutil.copytree("core/npukit/include", folder)
    return folder


def compile_in(folder: Path, *command: str | Path) -> str:
    """The compiler's complaints, or "" if it has succeeded."""
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    return f"status {result.returncode}: {result.stderr}" if result.returncode else ""


def test_a_driver_builds_and_conforms(include: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    shutil.copy("core/_npukit/template/driver.c", tmp_path)
    shutil.copy("core/drivers/kit/tests/vendor_driver.cc", tmp_path)
    tier_0 = ["cc", "-c", "-fPIC", f"-I{include}", "-Dnpukit_get_driver=npukit_template_driver", "driver.c"]
    assert compile_in(tmp_path, *tier_0) == ""
    sources = ["driver.o", "vendor_driver.cc", *include.rglob("*.cc")]
    assert compile_in(tmp_path, *CXX, f"-I{include}", "-shared", "-Wl,-z,defs", "-o", "libvendor.so", *sources) == ""

    monkeypatch.setenv("NPUKIT_CACHE", str(tmp_path / "cache"))
    expected = {
        "instructions.add": "passed",
        "kernels.matmul": "passed",
        "kernels.sort": "declined",
        "requests.unknown": "passed",
    }
    chosen = {name: tier for name, tier in checks.tiers() if name in expected}
    results = list(runner.run(str(tmp_path / "libvendor.so"), chosen, TIMEOUT))
    assert {result.name: result.outcome for result in results} == expected, results
    assert any((tmp_path / "cache/vendor").iterdir())


REQUEST = """
#include "core/abi/kernel_request.h"
using namespace npukit::kernels;
const Attention::Operands<int*> operands = {.out = 0, .logsumexp = 0, .query = 0, .key = 0, .value = 0, .mask = 0};
const Request request(Attention{}, {.causal = true}, {.seed = 1, .offset = 2});
"""


def complaints_about(source: str, include: Path, folder: Path) -> str:
    (folder / "request.cc").write_text(source)
    return compile_in(folder, *CXX, f"-I{include}", "-fsyntax-only", "request.cc")


def test_a_right_request_compiles(include: Path, tmp_path: Path) -> None:
    assert complaints_about(REQUEST, include, tmp_path) == ""


@pytest.mark.parametrize(
    ("right", "wrong"),
    [(".causal", ".casual"), (".mask", ".bias"), (".value = 0, ", ""), (", {.seed = 1, .offset = 2}", "")],
    ids=["misspelt attribute", "misspelt operand", "missing operand", "missing scalars"],
)
def test_a_wrong_request_does_not_compile(include: Path, tmp_path: Path, right: str, wrong: str) -> None:
    assert "error" in complaints_about(REQUEST.replace(right, wrong), include, tmp_path)
