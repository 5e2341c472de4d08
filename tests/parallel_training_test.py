"""DDP, FSDP2 and tensor parallelism reach the losses of one process on the whole batch."""

import copy
import os
import signal
import subprocess

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoints
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import npukit
from distributed.tests import ranks
from npukit.distributed import FastSyncBatchNorm
from tests.parallel import problem, resnet, sharded, train, transformer

EVERYTHING = os.environ.get("TEST_EVERYTHING") == "1"


def data_parallel(rank, size):
    for build, norm in [(transformer, nn.SyncBatchNorm), (resnet, nn.SyncBatchNorm), (resnet, FastSyncBatchNorm)]:
        model, *batch = problem(build)
        expected = train(copy.deepcopy(model), *batch)
        assert expected[-1] < expected[0]
        for spread in (nn.parallel.DistributedDataParallel, sharded):
            parallel = spread(norm.convert_sync_batchnorm(copy.deepcopy(model)))
            assert train(parallel, *batch, shared=True) == pytest.approx(expected, rel=1e-4), (build, norm, spread)
    assert npukit.fallback_counts() == {}


@pytest.mark.parametrize(
    ("size", "profile"),
    [pytest.param(2, "", marks=pytest.mark.smoke), (4, "discrete"), *[(4, ""), (2, "discrete")] * EVERYTHING],
)
def test_ddp_and_fsdp(size, profile):
    ranks.run(data_parallel, size, NPUKIT_PROFILE=profile)


def with_amp_and_compile(rank, size):
    model, *batch = problem(transformer)
    expected = train(copy.deepcopy(model), *batch)
    for spread in (nn.parallel.DistributedDataParallel, sharded):
        for dtype in (torch.float16, torch.bfloat16):
            assert train(spread(copy.deepcopy(model)), *batch, True, dtype=dtype) == pytest.approx(expected, rel=0.05)
    halves = sharded(copy.deepcopy(model), mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32))
    assert train(halves, *batch, True) == pytest.approx(expected, rel=0.05)

    whole, by_layer = torch.compile(nn.parallel.DistributedDataParallel(copy.deepcopy(model))), copy.deepcopy(model)
    for layer in list(by_layer)[1:3]:
        layer.compile()
    for parallel in (whole, sharded(by_layer)):
        npukit.reset_counts()
        assert train(parallel, *batch, True) == pytest.approx(expected, rel=1e-4)
        assert any(name.startswith("fused_") for name in npukit.launch_counts())


def tensor_parallel(rank, size):
    def perceptron():
        return nn.Sequential(nn.Linear(7, 16), nn.GELU(), nn.Linear(16, 5)), torch.randn(8, 7)

    model, *batch = problem(perceptron)
    expected, mesh = (
        train(copy.deepcopy(model), *batch),
        init_device_mesh("npu", (size // 2, 2), mesh_dim_names=("data", "tensor")),
    )

    def split():
        return parallelize_module(
            copy.deepcopy(model), mesh["tensor"], {"0": ColwiseParallel(), "2": RowwiseParallel()}
        )

    for parallel in (split(), torch.compile(split()), fully_shard(split(), mesh=mesh["data"])):
        assert train(parallel, *batch) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("job", "size"), [(with_amp_and_compile, 2), (tensor_parallel, 2), *[(tensor_parallel, 4)] * EVERYTHING]
)
def test_with_the_rest_of_torch(job, size, tmp_path):
    ranks.run(job, size, timeout=300, CXX=tmp_path / "absent", TORCHINDUCTOR_CACHE_DIR=tmp_path)


def checkpointed(rank, size, folder, killed_after):
    model, *batch = problem(transformer)
    expected = train(
        alone := copy.deepcopy(model), *batch, steps=6, optimizer=torch.optim.AdamW(alone.parameters(), 0.01)
    )
    optimizer = torch.optim.AdamW(sharded(model).parameters(), 0.01)

    def state():
        return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))

    done = len(os.listdir(folder))
    if done:
        checkpoints.load(loaded := state(), checkpoint_id=f"{folder}/{done}")
        set_state_dict(model, optimizer, model_state_dict=loaded["model"], optim_state_dict=loaded["optimizer"])
    for step in range(done + 1, 7):
        (loss,) = train(model, *batch, True, steps=1, optimizer=optimizer)
        print(f"step {step}: {loss!r}", flush=True)
        assert loss == pytest.approx(expected[step - 1], rel=1e-3)
        if step == int(killed_after) + 1 and rank == size - 1:
            os.kill(os.getpid(), signal.SIGKILL)
        dist.barrier()
        if step % 2:
            checkpoints.save(state(), checkpoint_id=f"{folder}/{step}")
        else:
            checkpoints.async_save(state(), checkpoint_id=f"{folder}/{step}").result()


def check_resuming(folder, size, **options):
    def losses(output):
        return [line for line in output.splitlines() if line.startswith("step")]

    killed = ranks.run(checkpointed, size, folder, 3, check=False, **options)
    assert killed[-1][0] == -signal.SIGKILL and killed[0][0] == 1 and f"rank {size - 1} has died" in killed[0][1]
    resumed = losses(ranks.run(checkpointed, size, folder, 99, **options)[0][1])
    assert len(resumed) == 3 and resumed[0] == losses(killed[0][1])[3]


def test_a_killed_job_resumes_from_its_checkpoint(tmp_path):
    check_resuming(tmp_path, 2)


@pytest.fixture
def two_hosts():
    """How to start a rank on each of two network namespaces, joined by a cable."""
    names = [f"npukit-{os.getpid()}-{i}" for i in range(2)]
    commands = [f"netns add {name}" for name in names]
    commands.append(f"link add cable netns {names[0]} type veth peer name cable netns {names[1]}")
    for i, name in enumerate(names):
        commands += [
            f"-n {name} {rest}"
            for rest in (f"address add 10.0.0.{i + 1}/24 dev cable", "link set cable up", "link set lo up")
        ]
    try:
        for command in commands:
            subprocess.run(["ip", *command.split()], check=True)
        yield [["ip", "netns", "exec", name] for name in names]
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name])


@pytest.mark.needs_namespaces
@pytest.mark.parametrize("per_host", [1, *[2] * EVERYTHING])
def test_across_namespaces(per_host, two_hosts, tmp_path):
    options = {"launchers": [host for host in two_hosts for _ in range(per_host)], "GLOO_SOCKET_IFNAME": "cable"}
    ranks.run(data_parallel, 2 * per_host, **options)
    check_resuming(tmp_path, 2 * per_host, **options)
