"""`npukit bench`, beside core alone and without a network."""

import json
import re
import signal
from xml.etree import ElementTree

import pytest

from _npukit.commands import CommandError
from _npukit_bench import measuring
from _npukit_bench.cases import GROUPS
from _npukit_bench.report import means
from core.tests.command import CLOSE_THE_PIPE, check_refusal, npukit


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["bench", "mul"], 'There is no case "mul". Choose among all, models'),
        (["bench", "float16"], "Cannot run float16: it needs the wheel npukit-amp"),
        (["bench", "collectives"], "Cannot run all-reduce-4kb: it needs the wheel npukit-distributed"),
        (["bench", "add", "--chart", "/no/such/file.svg"], "Cannot write /no/such/file.svg"),
        (["bench", "--json", "/no/such/file.json"], "Cannot write /no/such/file.json"),
    ],
)
def test_a_mistake_gets_one_line(arguments, message):
    check_refusal(npukit(*arguments), message)


def test_another_version_of_core_is_named():
    result = npukit("bench", before="import _npukit.version; _npukit.version.VERSION = '9.0.0'")
    check_refusal(result, 'The command "bench" (_npukit_bench.command) did not load: npukit-bench needs npukit-core>=')


def test_the_help_and_the_list_need_no_torch():
    without_torch = "sys.modules['torch'] = None"
    overview = npukit("--help", before=without_torch).stdout
    for line in ("bench +Measure npu", "demo +Generate text", "ops +Show how each"):
        assert re.search(line, overview)
    assert "add, 16 elements" in npukit("bench", "--list", before=without_torch).stdout


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_closed_pipe_ends_the_list_quietly(unbuffered):
    result = npukit("bench", "--list", before=CLOSE_THE_PIPE, PYTHONUNBUFFERED=unbuffered)
    assert (result.returncode, result.stderr) == (128 + signal.SIGPIPE, "")


def test_bench_reports_ratios(tmp_path):
    report, chart = tmp_path / "report.json", tmp_path / "chart.svg"
    result = npukit("bench", "add", "matmul-1kb", "softmax-64kb", "--rounds", 3, "--json", report, "--chart", chart)
    assert re.search(r"add, 16 elements +cpu +[\d.]+ us +[\d.]+ us +[\d.]+x", result.stdout), result.stderr
    cases = json.loads(report.read_text())["cases"]
    peers = {name: list(case["peers"]) for name, case in cases.items()}
    assert peers == {"add": ["cpu"], "matmul-1kb": ["cpu", "peak"], "softmax-64kb": ["cpu", "bandwidth"]}
    seconds = cases["add"]["seconds"]
    ratios = sorted(cpu / npu for cpu, npu in zip(seconds["cpu"], seconds["npu"], strict=True))
    assert cases["add"]["peers"]["cpu"]["speedup"] == ratios[1]
    assert cases["add"]["memory"]["npu"] > 50 << 20
    assert {"add, 16 elements", "bandwidth", f"{ratios[1]:.2f}x"} <= set(ElementTree.parse(chart).getroot().itertext())


def test_bench_times_ordinary_ops_forward_and_backward():
    result = npukit("bench", "op-glu-small", "op-glu-backward-small", "op-index_add-small", "--rounds", 1)
    assert len(re.findall(r"small +cpu .* 0\.80x, ", result.stdout)) == 3, result.stderr


def test_bench_refuses_results_that_differ():
    measuring.check_outputs("add", {"cpu": [1.0], "npu": [1.0001]})
    for wrong in (1.01, float("nan")):
        with pytest.raises(CommandError, match="add gives other results on npu than on cpu"):
            measuring.check_outputs("add", {"cpu": [1.0], "npu": [wrong]})


def test_bench_gives_a_mean_only_for_a_whole_group():
    speedups = {name: 2 for name, case in GROUPS["models"].items() if not case.obstacle()} | {"prefill": 1, "decode": 4}
    results = {name: {"peers": {"cpu": {"speedup": n}, "tuned-malloc": {"speedup": 3}}} for name, n in speedups.items()}
    assert [mean["speedup"] for mean in means(results)] == pytest.approx([2, 3])
    results.popitem()
    assert means(results) == []
