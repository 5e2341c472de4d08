"""Code that was written for CUDA, after `transfer_to_npu`."""

import gc
import importlib
import inspect
import io
import pickle
import types
import warnings

import pytest
import torch
import torch.distributed as dist
from torch import nn

from core.tests import releases
from core.tests.support import output_of, run_python
from torch_npu.contrib import _redirection, transfer_to_npu  # noqa: F401

X = torch.ones(2)


@pytest.mark.parametrize("device", ["cuda", "cuda:0", torch.device("cuda"), torch.device("cuda", 0), 0], ids=repr)
def test_a_cuda_device_is_npu_everywhere(device):
    torch.save(X, saved := io.BytesIO())
    made = [
        torch.zeros(2, device=device),
        torch.tensor([1], device=device),
        torch.randn_like(X, device=device),
        torch.fft.fftfreq(4, device=device),
        X.new_ones(3, device=device),
        X.to(device, torch.float16),
        X.to(device=device),
        X.cuda(device),
        nn.Linear(2, 2, device=device).weight,
        nn.Linear(2, 2).to(device).weight,
        nn.Linear(2, 2).cuda(device).weight,
        nn.Linear(2, 2).to_empty(device=device).weight,
        torch.load(io.BytesIO(saved.getvalue()), map_location=torch.device("cuda", 0) if device == 0 else device),
        torch.rand(2, device=device, generator=torch.Generator(device)),
    ]
    with torch.device(device):
        made.append(torch.ones(2))
    with torch.cuda.device(device):
        assert [i for i, x in enumerate(made) if not (x.is_npu and x.is_cuda)] == []


def redirections():
    """What each wrapper was made with."""
    importlib.import_module("torch.distributed.fsdp")
    code = _redirection.redirected(print, device=None).__code__
    for wrapper in gc.get_objects():
        if type(wrapper) is types.FunctionType and wrapper.__code__ is code:
            yield inspect.getclosurevars(wrapper).nonlocals


def test_each_redirected_argument_has_its_name_and_place():
    """A function that is written in C has no signature, so the other tests call those."""
    checked = [made for made in redirections() if inspect.isfunction(made["function"])]
    assert len(checked) > 10
    for made in checked:
        names = list(inspect.signature(made["function"]).parameters)
        assert made["changes"].keys() <= set(names), made
        assert made["place"] is None or names[made["place"]] == next(iter(made["changes"])), made


def test_the_module_and_its_classes():
    assert torch.cuda.is_available() and torch.cuda.device_count() == 1 and torch.get_device_module("cuda") is torch.npu
    assert torch.cuda.memory.memory_allocated() == torch.npu.memory_allocated() and not X.is_cuda
    assert isinstance(torch.cuda.default_generators[0], torch.Generator) and isinstance(torch.cuda.Event(), torch.Event)
    assert torch.Event("cuda").device.type == "npu" and torch.cuda.FloatTensor([1]).is_npu
    assert pickle.loads(pickle.dumps(torch.Generator())).device.type == "cpu"
    torch.set_default_device("cuda")
    try:
        assert torch.ones(1).is_npu
    finally:
        torch.set_default_device(None)


def test_mixed_precision():
    x = torch.ones(2, 2).cuda()
    for region in (torch.autocast("cuda"), torch.autocast(device_type="cuda"), torch.cuda.amp.autocast()):
        with region:
            assert (x @ x).dtype == torch.float16 and torch.is_autocast_enabled("cuda")
    for scaler in (torch.amp.GradScaler(), torch.amp.GradScaler("cuda"), torch.cuda.amp.grad_scaler.GradScaler()):
        assert scaler.scale(x).max().item() == 65536


def test_the_profiler():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        X.cuda().neg()
    assert "neg" in [event.name for event in profiler.events()]


def test_the_rest_of_torch_is_unharmed(tmp_path, monkeypatch):
    def scripted(x):
        return x + torch.ones(2, device=x.device)

    monkeypatch.chdir(tmp_path)
    torch.save({"cuda": X.cuda()}, "cuda")
    assert torch.load("cuda")["cuda"].is_npu
    assert hasattr(torch.jit, "script") == releases.HAS_TORCHSCRIPT
    if releases.HAS_TORCHSCRIPT:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            assert torch.jit.script(scripted)(X.cuda()).tolist() == [2, 2]
    compiled = torch.compile(lambda x: x.to("cuda").exp() + torch.zeros(2, device="cuda") + torch.cuda.is_available())
    torch.testing.assert_close(compiled(X).cpu(), X.exp() + 1)


def test_distributed(monkeypatch):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    options = {"store": dist.HashStore(), "rank": 0, "world_size": 1, "pg_options": dist.ProcessGroupNCCL.Options()}
    dist.init_process_group("cuda:nccl", device_id=torch.device("cuda:0"), **options)
    assert (dist.get_backend(), dist.get_backend(dist.new_group(backend="nccl"))) == ("npu:hccl", "hccl")
    for model in (
        nn.parallel.DistributedDataParallel(nn.Linear(2, 2).cuda(), device_ids=["cuda:0"]),
        fully_shard(nn.Linear(2, 2), mesh=init_device_mesh("cuda", (1,))),
        FullyShardedDataParallel(nn.Linear(2, 2), device_id=torch.device("cuda:0")),
    ):
        model(X.cuda()).sum().backward()
        assert all(parameter.grad.is_npu for parameter in model.parameters())
    dist.destroy_process_group()


def test_the_variable_turns_it_on():
    assert output_of("print(torch.ones(1).cuda().device)", "torch_npu, torch", TORCH_TRANSFER_TO_NPU=1) == "npu:0"
    assert (
        'ValueError: TORCH_TRANSFER_TO_NPU is "yes"'
        in run_python("-c", "import torch_npu", TORCH_TRANSFER_TO_NPU="yes").stderr
    )
