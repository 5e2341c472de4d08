"""The hardware check, on the host driver, from the wheel and the files of a checkout alone."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

WHEEL = Path(os.environ["WHOLE_WHEEL"]).absolute()


@pytest.fixture
def folder(tmp_path):
    (tmp_path / WHEEL.name).symlink_to(WHEEL)
    return tmp_path


def check(*arguments, **variables):
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "XML_OUTPUT_FILE")}
    command = [sys.executable, "tools/hardware_check/check.py", *map(str, arguments)]
    return subprocess.run(command, env=environment | variables, capture_output=True, text=True)


def stand_in_for_the_sanitizer(folder, script):
    """The variables that lead to it."""
    tool = folder / "compute-sanitizer"
    tool.write_text(f"#!/bin/sh\n{script}\n")
    tool.chmod(0o755)
    return {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}


@pytest.mark.parametrize("part", os.environ["TEST_PARTS"].split())
def test_a_part_passes(part, folder):
    result = check(folder, part, "--driver=host", "--rehearse", "--jobs=2", "--seconds=3000")
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.splitlines()[-1].startswith((f"{part}: passed in", f"{part}: measured in"))
    assert "driver    host" in (folder / f"results/{part}.log").read_text()


def test_a_driver_that_does_not_open_fails_at_once(folder):
    result = check(folder, "training", "--driver=absent")
    assert result.returncode == 1
    assert "no such driver is installed" in result.stdout
    assert "training: FAILED: the driver did not open" in result.stdout


def test_an_absent_sanitizer_is_not_a_pass(folder):
    result = check(folder, "memcheck", "--driver=host", PATH=str(folder), CUDA_HOME=str(folder))
    assert result.returncode == 0
    assert "memcheck: not run: compute-sanitizer is neither" in result.stdout


def test_what_the_sanitizer_finds_fails_the_part(folder):
    script = 'shift 3; case "$3" in kernels.sort) "$@" && echo "1 hazard" && exit 1; esac'
    result = check(folder, "racecheck", "--driver=host", **stand_in_for_the_sanitizer(folder, script))
    assert result.returncode == 1
    assert "kernels.sort: passed. \n1 hazard" in result.stdout
    assert "1 of 5 jobs failed" in result.stdout


def test_a_part_that_runs_out_of_time_is_stopped_and_keeps_its_output(folder):
    variables = stand_in_for_the_sanitizer(folder, "echo so far; exec sleep 1000")
    result = check(folder, "racecheck", "--driver=host", "--seconds=8", **variables)
    assert result.returncode == 1
    assert "it ran out of time" in result.stdout
    assert "so far" in (folder / "results/racecheck.log").read_text()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("other-1.0-py3-none-any.whl", "must hold one wheel of npukit"),
        ("npukit-1.0-cp39-cp39-linux_x86_64.whl", "is for cp39, and this Python is"),
        ("npukit-1.0-py3-none-any.whl", "is damaged"),
    ],
)
def test_a_wrong_folder_gets_one_line(name, message, tmp_path):
    (tmp_path / name).touch()
    result = check(tmp_path, "smoke")
    assert result.returncode == 1
    assert message in result.stderr
    assert result.stderr.count("\n") == 1
