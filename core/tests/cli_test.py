"""The `npukit` command, without a network."""

import os
import re
import shlex
import signal
import sys
from pathlib import Path

import pytest
from runfiles import Runfiles

from _npukit import drivers
from core.tests.command import CLOSE_THE_PIPE, MAIN, check_refusal, npukit
from core.tests.releases import DEFAULT_RELEASE, RELEASE
from core.tests.support import run_python

NPUKIT = [sys.executable, "-c", f"import sys; {MAIN}"]
NOT_UTF8 = os.fsdecode(b"caf\xe9")


def test_info_needs_no_torch(tmp_path):
    (profile := tmp_path / "chip.toml").write_text('name = "Chip 9"\nmemory = "1GiB"\nwithout_dtypes = ["float64"]')
    result = npukit("info", before="sys.modules['torch'] = None", NPUKIT_PROFILE=profile, NPUKIT_DEVICES=2)
    assert "driver    host, ABI 1, tier 2" in result.stdout
    assert "npu:1     Chip 9, 1.00 GiB, host-addressable, no float64" in result.stdout


def test_run_sets_the_variables_and_keeps_the_arguments_and_the_status():
    script = 'echo "$NPUKIT_DRIVER $NPUKIT_DEVICES $NPUKIT_PROFILE" "$@"; exit 3'
    result = npukit("run", "--devices", 2, "--profile", "discrete", "sh", "-c", script, "sh", "--devices", "$HOME; x")
    assert (result.returncode, result.stdout) == (3, "host 2 discrete --devices $HOME; x\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run"], "Name a command to run"),
        (["run", "no-such.py"], 'Cannot run "no-such.py": No such file or directory. Try: npukit run python'),
        (["run", "--devices", "many", "true"], 'NPUKIT_DEVICES is "many"'),
        (["run", "--fallback", "eror", "true"], 'NPUKIT_FALLBACK is "eror"'),
        (["run", "--driver", "nothing", "true"], 'NPUKIT_DRIVER is "nothing"'),
        (["demo", "--prompt", " "], "--prompt is empty"),
        (["demo", "--prompt", NOT_UTF8], "--prompt is not UTF-8"),
        (["run", "--devices", NOT_UTF8, "true"], r'NPUKIT_DEVICES is "caf\xe9"'),
        (["run", "--driver", NOT_UTF8, "true"], r'NPUKIT_DRIVER is "caf\xe9"'),
        (["run", "--profile", NOT_UTF8, "true"], r'NPUKIT_PROFILE is "caf\xe9"'),
        (["run", "--fallback", NOT_UTF8, "true"], 'NPUKIT_FALLBACK is "caf?"'),
    ],
)
def test_a_mistake_gets_one_line(arguments, message):
    check_refusal(npukit(*arguments), message)


@pytest.mark.parametrize("start", ["{npukit} run --profile <({echo})", "{echo} | {npukit} run --profile /dev/stdin"])
def test_a_profile_from_a_pipe_reaches_the_command(start):
    script = f"{start} {{npukit}} info".format(npukit=shlex.join(NPUKIT), echo="""echo 'memory="64MiB"'""")
    assert "64.00 MiB" in npukit("run", "bash", "-c", script).stdout


@pytest.mark.parametrize("size", [20, 100, 5000, 100_000])
def test_a_truncated_driver_is_named(size, tmp_path):
    (library := tmp_path / "libchip.so").write_bytes(drivers.HOST.read_bytes()[:size])
    check_refusal(npukit("run", "--driver", library, "true"), f"The npu driver {library} is truncated")


def test_a_truncated_library_of_a_driver_is_explained(tmp_path):
    for library in drivers.HOST.parent.glob("*.so"):
        with library.open("rb") as file:
            (tmp_path / library.name).write_bytes(file.read(100_000 if "dnnl" in library.name else -1))
    result = npukit("run", "--driver", tmp_path / drivers.HOST.name, "true", LD_LIBRARY_PATH=tmp_path)
    assert result.returncode == -signal.SIGBUS
    assert "A library that the npu driver needs is truncated" in result.stderr


def test_paths_that_are_not_utf8(tmp_path):
    result = npukit("new-driver", folder := tmp_path / NOT_UTF8, PYTHONIOENCODING="utf-8:strict")
    assert (result.returncode, result.stderr) == (0, "")
    (profile := folder / f"{NOT_UTF8}.toml").write_text('memory = "64MiB"')
    assert "64.00 MiB" in npukit("info", NPUKIT_PROFILE=profile).stdout
    (library := folder / "libchip.so").touch()
    check_refusal(npukit("info", NPUKIT_DRIVER=library), rf"The path of the npu driver, {tmp_path}/caf\xe9/libchip.so,")


@pytest.mark.parametrize("arguments", [["new-driver", "chip"], ["ops"], ["run", sys.executable, "-c", "import torch"]])
def test_a_deleted_working_directory_is_named(arguments, tmp_path):
    before = f"import os; os.chdir('{tmp_path}'); os.rmdir('{tmp_path}')"
    check_refusal(npukit(*arguments, before=before), "The working directory has been deleted")


def test_the_module_names_a_deleted_working_directory(tmp_path):
    script = 'cd "$0" && rmdir "$0" && "$1" -m npukit info'
    check_refusal(npukit("run", "bash", "-c", script, tmp_path, sys.executable), "The working directory has been")


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("arguments", [["info"], ["conform", "--only", "memory.*"]])
def test_a_closed_pipe_ends_a_command_quietly(arguments, unbuffered):
    result = npukit(*arguments, before=CLOSE_THE_PIPE, PYTHONUNBUFFERED=unbuffered)
    assert (result.returncode, result.stderr) == (128 + signal.SIGPIPE, "")


def test_a_full_disk_gets_one_line():
    result = npukit("info", before="import os; os.dup2(os.open('/dev/full', os.O_WRONLY), 1)")
    check_refusal(result, "[Errno 28] No space left on device")


def test_run_does_not_pass_on_the_one_core_that_openmp_left_it():
    cores = "import os; print(os.sched_getaffinity(0))"
    result = run_python("-m", "npukit", "run", sys.executable, "-c", cores, OMP_PROC_BIND="close")
    assert result.stdout == f"{os.sched_getaffinity(0)}\n"


@pytest.mark.parametrize(
    ("before", "advice"), [("sys.modules['transformers'] = None", "pip install transformers"), ("", "--model FOLDER")]
)
def test_demo_falls_back_to_the_built_in_model(before, advice, tmp_path):
    result = npukit("demo", "--tokens", 5, before=before, HF_HUB_OFFLINE=1, HF_HOME=tmp_path, NPUKIT_FALLBACK="error")
    assert advice in result.stderr and "built-in model" in result.stderr
    assert re.search(r"\n(\w{4}\s){5}\nnpu +[\d.]+ tokens/s.*\ncpu .* the same tokens\n.* 0 fallbacks\n", result.stdout)


def test_demo_quantises_the_built_in_model(tmp_path):
    variables = {"HF_HUB_OFFLINE": 1, "HF_HOME": tmp_path, "NPUKIT_FALLBACK": "error"}
    printed = npukit("demo", "--tokens", 5, "--quantize", "int4", **variables).stdout
    quantised, original = re.search(r"0 fallbacks\n.* ([\d.]+) MB in int4 .* ([\d.]+) MB in float32", printed).groups()
    assert float(quantised) < float(original) / 6


def test_demo_refuses_a_folder_without_a_model(tmp_path):
    result = npukit("demo", "--model", tmp_path)
    assert result.returncode == 1 and f'npukit: Cannot load the model "{tmp_path}"' in result.stderr


def test_ops_shows_the_route_on_the_current_driver():
    routes = {"": "named kernel", "programs-only": "program", "copy-only": "fallback"}
    for profile, route in routes.items():
        assert re.match(f"baddbmm +{route}\n", npukit("ops", "baddbmm", NPUKIT_PROFILE=profile).stdout)


def test_the_page_of_operators_is_current():
    page = Path(Runfiles.Create().Rlocation("npukit/docs/operators.md")).read_text()
    printed = npukit("ops", "--markdown").stdout
    if RELEASE != DEFAULT_RELEASE:  # Each adds or drops a few ops, which fall back.
        printed, page = (text[: text.index("## Fallback")] for text in (printed, page))
    assert printed == page, "Run: npukit ops --markdown > docs/operators.md"
