"""Programs that were not written for npukit, under `npukit run`, with no fallback."""

import re
import socket
import sys
from pathlib import Path

import pytest

from core.tests.support import run_python

JOBS = Path(__file__).with_name("jobs.py")


def run(*arguments):
    result = run_python(
        "-m", "npukit", "run", "--fallback", "error", sys.executable, *arguments, GLOO_SOCKET_IFNAME="lo"
    )
    assert result.returncode == 0, result.stdout + result.stderr[-6000:]
    return result.stdout


@pytest.mark.parametrize(
    "jobs", ["pipeline generate flash_attention diffusion", "trainer_bfloat16 lora", "trainer_float16"]
)
def test_one_process(jobs):
    assert re.findall(r"(\w+) is done", run(JOBS, *jobs.split())) == jobs.split()


def test_accelerate_launches_two_processes(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = ["-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", 2, "--main_process_port", port]
    assert run(*launch, JOBS, "accelerated").count("accelerated is done") == 2


def test_a_script_for_cuda_trains():
    torchrun = (
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        2,
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=localhost:0",
    )
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+) on npu:0", run(*torchrun, "examples/cuda_script.py"))]
    assert losses[-1] < 0.1 * losses[0]
