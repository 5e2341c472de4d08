"""How the CUDA driver finds NVIDIA's libraries and explains their absence, its cache, forks, and its exit."""

import os
import sys
from pathlib import Path

import pytest

from core.tests.support import output_of, run_python

DOUBLES = Path("core/drivers/cuda/tests/doubles").absolute()
LIBCUDA, NVRTC = DOUBLES / "libcuda.so.1", DOUBLES / "libnvrtc.so.12"
ON_DOUBLES = {"NPUKIT_DRIVER": "cuda", "NPUKIT_CUDA_PATH": os.environ["NPUKIT_CUDA_PATH"]}


def command(*arguments, **variables):
    """What the `npukit` command prints. `-m npukit` would take long to import torch."""
    result = run_python("-c", "from _npukit.cli import main; main()", *arguments, **ON_DOUBLES | variables)
    return result.stdout + result.stderr


def folder_with(folder, *libraries):
    folder.mkdir(parents=True, exist_ok=True)
    for library in libraries:
        (folder / library.name).symlink_to(library)
    return folder


def test_info_shows_the_devices():
    output = command("info")
    assert "cuda, ABI 1, tier 2" in output and "npu:1     CUDA double 1, 8" in output, output


def test_a_driver_that_does_not_load_is_explained(tmp_path):
    (tmp_path / LIBCUDA.name).write_text("not a library")
    output = command("info", NPUKIT_CUDA_PATH=tmp_path)
    assert "NVIDIA's driver cannot be loaded: found no usable libcuda.so.1 in NPUKIT_CUDA_PATH" in output
    assert "file too short" in output and "Install version 525 or newer" in output


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"CUDA_DOUBLE_DEVICES": 0}, "shows no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES."),
        ({"CUDA_DOUBLE_VERSION": 11080}, "older than CUDA 12. Install version 525 or newer"),
    ],
)
def test_a_driver_that_cannot_serve_is_explained(variables, message):
    assert message in command("info", **variables)


@pytest.mark.parametrize(("version", "wheel"), [(12040, "nvidia-cuda-nvrtc-cu12"), (13000, "nvidia-cuda-nvrtc")])
def test_without_nvrtc_the_wheel_for_the_driver_is_named(tmp_path, version, wheel):
    output = command("info", NPUKIT_CUDA_PATH=folder_with(tmp_path, LIBCUDA), CUDA_DOUBLE_VERSION=version)
    assert "NVRTC cannot be loaded" in output and f"`pip install {wheel}`" in output


def test_nvrtc_is_found_in_a_wheel_on_the_path(tmp_path):
    """Only the double of NVRTC makes what the double of libcuda loads. The newer wheel does not suit this driver."""
    folder_with(tmp_path / "site/nvidia/cuda_nvrtc/lib", NVRTC)
    (folder_with(tmp_path / "site/nvidia/cu13/lib") / "libnvrtc.so.13").symlink_to(LIBCUDA)
    variables = {
        "NPUKIT_CUDA_PATH": "",
        "CUDA_DOUBLE_VERSION": 12040,
        "LD_LIBRARY_PATH": folder_with(tmp_path / "system", LIBCUDA),
        "PYTHONPATH": os.pathsep.join([str(tmp_path / "site"), *sys.path]),
    }
    assert "1 passed" in command("conform", "--only", "additions.program_names", **variables)


def test_a_device_newer_than_nvrtc_gets_ptx():
    assert "1 passed" in command("conform", "--only", "additions.program_names", CUDA_DOUBLE_CAPABILITY=130)


def test_binaries_are_kept_and_damaged_ones_replaced(tmp_path):
    def check():
        assert "1 passed" in command("conform", "--only", "additions.bindings.misuse", NPUKIT_CACHE=tmp_path)
        return {path: path.stat().st_mtime_ns for path in tmp_path.glob("cuda/*")}

    written = check()
    assert written and check() == written
    for path in written:
        path.write_bytes(path.read_bytes()[:-100])
    again = check()
    assert again.keys() == written.keys() and not again.items() & written.items()


def test_a_forked_child_is_told_to_spawn_and_the_parent_exits_with_work_queued():
    code = """
        assert torch.npu.device_count() == 2
        if os.fork() == 0:
            try:
                torch.ones(1, device="npu")
            except RuntimeError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
        x = torch.ones(1 << 12, device="npu:1")
        print(x.to("npu:0").cpu().sum().item())
        torch.npu._sleep(10**12)
        x.to("npu:0").zero_()
    """
    refusal, total = output_of(code, "os, torch, npukit", **ON_DOUBLES).splitlines()
    assert "forked after its devices were counted. Use the 'spawn' start method." in refusal
    assert total == "4096.0"
