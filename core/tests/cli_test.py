"""The `npukit` command, without a network."""

import json
import re
from pathlib import Path

import pytest
from runfiles import Runfiles

from core.tests.support import run_python


def npukit(*arguments, before="", **variables):
    code = f"import sys; {before or 'pass'}; from _npukit.cli import main; sys.exit(main())"
    return run_python("-c", code, *arguments, **variables)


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
        (["bench", "mul"], 'There is no case "mul". Choose among prefill'),
        (["bench", "float16"], "Cannot run float16: it needs the wheel npukit-amp"),
        (["bench", "--json", "/no/such/file.json"], "Cannot write /no/such/file.json"),
        (["demo", "--prompt", " "], "--prompt is empty"),
    ],
)
def test_a_mistake_gets_one_line(arguments, message):
    result = npukit(*arguments)
    assert result.returncode == 1
    assert result.stderr.startswith(f"npukit: {message}") and result.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("before", "advice"), [("sys.modules['transformers'] = None", "pip install transformers"), ("", "--model FOLDER")]
)
def test_demo_falls_back_to_the_built_in_model(before, advice, tmp_path):
    result = npukit("demo", "--tokens", 5, before=before, HF_HUB_OFFLINE=1, HF_HOME=tmp_path, NPUKIT_FALLBACK="error")
    assert advice in result.stderr and "built-in model" in result.stderr
    assert re.search(r"\n(\w{4}\s){5}\nnpu +[\d.]+ tokens/s.*\ncpu .* the same tokens\n.* 0 fallbacks\n", result.stdout)


def test_demo_refuses_a_folder_without_a_model(tmp_path):
    result = npukit("demo", "--model", tmp_path)
    assert result.returncode == 1 and f'npukit: Cannot load the model "{tmp_path}"' in result.stderr


def test_bench_reports_ratios(tmp_path):
    result = npukit("bench", "add", "--rounds", 3, "--json", tmp_path / "report.json")
    assert re.search(r"add, 16 elements +cpu +[\d.]+ us +[\d.]+ us +[\d.]+x", result.stdout), result.stderr
    case = json.loads((tmp_path / "report.json").read_text())["cases"]["add"]
    ratios = sorted(cpu / npu for cpu, npu in zip(case["seconds"]["cpu"], case["seconds"]["npu"], strict=True))
    assert case["speedup"] == ratios[1]


def test_ops_shows_the_route_on_the_current_driver():
    routes = {"": "named kernel", "programs-only": "program", "copy-only": "fallback"}
    for profile, route in routes.items():
        assert re.match(f"baddbmm +{route}\n", npukit("ops", "baddbmm", NPUKIT_PROFILE=profile).stdout)


def test_the_page_of_operators_is_current():
    page = Path(Runfiles.Create().Rlocation("npukit/docs/operators.md")).read_text()
    assert npukit("ops", "--markdown").stdout == page, "Run: npukit ops --markdown > docs/operators.md"
