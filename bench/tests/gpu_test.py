"""`npukit bench gpu`, through its rehearsal against the CPU."""

import json
import math
import re

import pytest
import torch

import npukit as _  # noqa: F401
from _npukit.commands import CommandError
from _npukit_bench import measuring, report, worker
from _npukit_bench.cases import CASES, GROUPS
from _npukit_bench.command import CHOICES
from _npukit_bench.gpu import data, kernels
from _npukit_bench.gpu.image_networks import ConvNext, ResNet
from _npukit_bench.gpu.scales import FULL
from _npukit_bench.gpu.text_networks import Bert, Llama
from core.tests.command import check_refusal, npukit

MIB = 1 << 20


def test_without_a_gpu_it_names_the_rehearsal():
    result = npukit("bench", "gpu-add", CUDA_VISIBLE_DEVICES="", NPUKIT_DRIVER="host")
    check_refusal(result, "The gpu cases need an NVIDIA GPU")
    assert result.stderr.endswith("npukit bench rehearsal\n")


def test_the_host_driver_is_not_taken_for_a_gpus():
    pretend = "import _npukit_bench.command as c; c.FIND_GPU = 'print(end=\"Big GPU\")'"
    check_refusal(npukit("bench", "gpu-add", before=pretend), "The gpu cases need a driver for the Big GPU")


def test_all_leaves_out_the_gpu():
    assert not any(CASES[name].on_gpu for name in CHOICES["all"])
    assert sorted(CHOICES["all"] + CHOICES["llm"] + CHOICES["gpu"] + CHOICES["rehearsal"]) == sorted(CASES)


@pytest.mark.parametrize(
    ("kind", "shape", "parameters"),
    [
        (ResNet, FULL.resnet, 25_557_032),  # ResNet-50.
        (ConvNext, FULL.convnext, 28_589_128),  # ConvNeXt-T.
        (Bert, FULL.bert, 108_890_112),  # BERT-base, without its pooler and token types.
        (Llama, FULL.llama, 1_104_218_112),  # Llama 3.2 1B, with Llama 2's vocabulary.
    ],
)
def test_the_networks_have_their_published_sizes(kind, shape, parameters):
    with torch.device("meta"):
        assert sum(parameter.numel() for parameter in kind(shape).parameters()) == parameters


def call_without_data(kernel, size):
    dtype = getattr(torch, kernel.dtype)
    operands = [torch.empty(shape, dtype=dtype, device="meta") for shape in kernel.shapes_for(size)]
    return [*operands, kernel.call(torch.nn.functional, *operands)]


@pytest.mark.parametrize("name", kernels.KERNELS)
def test_a_kernel_has_work_at_every_size(name):
    for size in FULL.kernel_sizes.values():
        assert size / 4 <= sum(tensor.nbytes for tensor in call_without_data(kernels.KERNELS[name], size)) <= 2 * size


@pytest.mark.parametrize("name", kernels.MEMORY_BOUND)
def test_a_memory_bound_kernel_touches_as_many_bytes_as_the_copy_that_it_is_judged_by(name):
    size = max(FULL.kernel_sizes.values())
    touched = sum(tensor.nbytes for tensor in call_without_data(kernels.KERNELS[name], size))
    assert touched == pytest.approx(size, rel=0.005)


def test_random_data_is_the_same_on_every_device():
    def draw(device):
        torch.manual_seed(0)
        return data.uniform((3, data.PERIOD + 2), device).cpu()

    assert torch.equal(draw("npu"), draw("cpu"))
    assert draw("cpu").histc(4, 0, 1).tolist() == pytest.approx([3 * data.PERIOD / 4] * 4, rel=0.03)


@pytest.mark.parametrize("name", [*GROUPS["rehearsal-kernels"], *GROUPS["rehearsal-eager"]])
def test_each_eager_case_gives_the_results_of_the_cpu(name, monkeypatch):
    monkeypatch.setattr(worker, "SETTLING_SECONDS", 0)
    monkeypatch.setattr(worker, "forget_peak_memory", lambda: None)
    case = CASES[name]
    outputs = {
        key: worker.Loaded(case, contender, "").warm_up()["output"] for key, contender in case.contenders.items()
    }
    measuring.check_outputs(name, outputs)


@pytest.mark.parametrize("wrong", [[1e-6, 0], [math.nan, 1e-6], [math.inf, 1e-6]])
def test_small_outputs_must_agree_too(wrong):
    measuring.check_outputs("gpu-softmax-1gb", {"cuda": [1e-6, 1e-6], "npu": [1.01e-6, 1e-6]})
    with pytest.raises(CommandError, match="gpu-softmax-1gb gives other results on npu than on cuda: they differ by"):
        measuring.check_outputs("gpu-softmax-1gb", {"cuda": [1e-6, 1e-6], "npu": wrong})


def table_for(names, speedup, memory=1):
    """For turns in which npu is so many times as fast as each peer, and needs so many times the memory."""
    theirs = {"seconds": speedup, "first": speedup, "memory": 100 * MIB, "fallbacks": {}}
    ours = {"seconds": 1, "first": 1, "memory": int(memory * 100 * MIB), "fallbacks": {}}
    results = {
        name: measuring.compare(
            CASES[name], {key: [ours if key == "npu" else theirs] for key in CASES[name].contenders}
        )
        for name in names
    }
    return "\n".join(report.table(results))


@pytest.mark.parametrize(
    ("names", "speedup", "memory", "verdicts"),
    [
        (GROUPS["gpu-eager"], 0.8, 1.2, ["0.70x, met"] * 7 + ["0.90x, MISSED"] + ["1.10x, MISSED"] * 7),
        (["gpu-scan-1gb", "gpu-scan-1kb", "gpu-sort-1gb", "gpu-add"], 0.9, 1, ["0.85x, met", "1.00x, MISSED"]),
        (["gpu-compiled-bert"], 2, 1, ["0.90x, met", "3.00x, MISSED", "1.10x, met"]),
        (["gpu-reduce-overhead"], 2, 1, ["2.00x, met"]),
        (CHOICES["rehearsal"], 1, 1, []),
    ],
)
def test_each_goal_is_judged_as_a_ratio(names, speedup, memory, verdicts):
    assert re.findall(r"[\d.]+x, \w+$", table_for(names, speedup, memory), re.MULTILINE) == verdicts


def test_a_rehearsal_says_so_and_counts_fallbacks_and_outlives_a_failure(tmp_path):
    file = tmp_path / "report.json"
    make_sum_fail = "import _npukit_bench.cases as c; object.__setattr__(c.CASES['rehearsal-sum-1kb'], 'tolerance', -1)"
    arguments = "rehearsal-sum-1kb", "rehearsal-bert", "--rounds", 1, "--json", file
    result = npukit("bench", *arguments, before=make_sum_fail, NPUKIT_PROFILE="copy-only", NPUKIT_FALLBACK="allow")
    assert result.returncode == 1
    assert result.stderr.endswith("These cases failed, for the reasons above: rehearsal-sum-1kb\n")
    assert "A REHEARSAL against the CPU" in result.stdout
    assert re.search(r"BERT, 2x16 +aten::gelu, 10 times", result.stdout)
    (case,) = json.loads(file.read_text())["cases"].values()
    assert case["first_seconds"].keys() == {"cpu", "npu"}
    assert case["memory"]["cpu"] is None
    assert MIB / 2 < case["memory"]["npu"] < MIB


@pytest.mark.needs_cc  # For Inductor on the CPU.
@pytest.mark.parametrize("name", [name for name in CHOICES["rehearsal"] if CASES[name].component == "inductor"])
def test_each_compiled_case_runs(name):
    result = npukit("bench", name, "--rounds", 1)
    assert result.returncode == 0, result.stderr
    assert "fallbacks to the CPU: 0" in result.stdout
