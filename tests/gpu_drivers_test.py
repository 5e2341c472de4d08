"""Whole models on the OpenCL and CUDA drivers, with no fallback."""

import itertools
import os

import pytest
import torch
import transformers
from torch import nn

import npukit
from distributed.tests import ranks
from tests.parallel import problem, resnet, sharded, train, transformer

MODELS = {"transformer": transformer, "resnet": resnet}
WAYS = ["eager", "float16", "bfloat16", "compiled"]
MARKS = {("eager", "transformer"): pytest.mark.smoke}
TRAININGS = [pytest.param(*case, marks=MARKS.get(case, ())) for case in itertools.product(WAYS, MODELS)]

torch.backends.cudnn.allow_tf32 = False  # The CPU has none.


def named_kernels(name, dtype):
    if os.environ["NPUKIT_DRIVER"] == "opencl":
        return {"matmul"}
    if name == "resnet":
        return {"matmul", "convolution", "convolution_backward_input", "convolution_backward_weight"}
    return {"matmul", "attention", "attention_backward"} if dtype else {"matmul"}


def losses_on_the_cpu(name):
    return train(*problem(MODELS[name], "cpu"))


@pytest.mark.parametrize(("way", "name"), TRAININGS)
def test_training_follows_the_cpu(name, way):
    (model, *batch), dtype = problem(MODELS[name]), getattr(torch, way, None)
    if way == "compiled":
        model = torch.compile(model)
    npukit.reset_counts()
    assert train(model, *batch, dtype=dtype) == pytest.approx(losses_on_the_cpu(name), rel=0.05 if dtype else 1e-3)
    launches = npukit.launch_counts()
    assert launches.keys() >= named_kernels(name, dtype)
    assert any(kernel.startswith("fused_") for kernel in launches) == (way == "compiled")


def on_two_ranks(rank, size, name):
    for spread in (nn.parallel.DistributedDataParallel, sharded):
        model, *batch = problem(MODELS[name])
        parallel = spread(nn.SyncBatchNorm.convert_sync_batchnorm(model))
        assert train(parallel, *batch, shared=True) == pytest.approx(losses_on_the_cpu(name), rel=1e-3)


@pytest.mark.parametrize("name", MODELS)
def test_two_ranks_follow_the_cpu(name):
    ranks.run(on_two_ranks, 2, name, timeout=500)


def test_smollm2_generates_the_tokens_of_the_cpu():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    prompt = transformers.AutoTokenizer.from_pretrained(name)("The capital of France is", return_tensors="pt")
    cpu, npu = (
        model.to(device).generate(**prompt.to(device), max_new_tokens=10, do_sample=False) for device in ("cpu", "npu")
    )
    assert npu.is_npu and npu.tolist() == cpu.tolist()
