"""What the tests of this package share."""

import os
import subprocess
import sys
import textwrap

import torch
from runfiles import Runfiles
from torch.utils._pytree import tree_leaves, tree_map_only

import npukit

PROFILE = os.environ.get("NPUKIT_PROFILE", "")
LONG_SLEEP = 300_000_000  # Cycles of _sleep: far longer than the lines that follow it take.

# The ops that take `alpha` and `beta`, each on three square matrices.
PRODUCTS = {
    "addmm": lambda c, a, b, **factors: torch.addmm(c, a, b, **factors),
    "addmm_": lambda c, a, b, **factors: c.clone().addmm_(a, b, **factors),
    "addmv": lambda c, a, b, **factors: torch.addmv(c[0], a, b[0], **factors),
    "baddbmm": lambda c, a, b, **factors: torch.baddbmm(c, a[None], b[None], **factors),
    "addbmm": lambda c, a, b, **factors: torch.addbmm(c, a[None], b[None], **factors),
}


def to_npu(tensor):
    """A copy with the same strides, gaps and offset."""
    storage = torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage()).to("npu")
    moved = storage.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
    return moved.requires_grad_(tensor.requires_grad)


def assert_close(actual, expected, tolerance=1e-4):
    """`actual` is on the device, and has the shape, dtype and values of the CPU tensor `expected`."""
    assert actual.device.type == "npu"
    torch.testing.assert_close(actual.detach().cpu(), expected.detach(), rtol=tolerance, atol=tolerance, equal_nan=True)


def assert_equal(actual, expected):
    assert_close(actual, expected, tolerance=0)


def check(function, *inputs, **tolerances):
    """`function` gives on npu what it does on the CPU, and so do its gradients and its changes to the inputs."""
    moved = tree_map_only(torch.Tensor, to_npu, inputs)
    npukit.reset_counts()

    def run(arguments):
        outputs = tree_leaves(function(*arguments))
        tensors = [leaf for leaf in tree_leaves(arguments) if isinstance(leaf, torch.Tensor)]
        if leaves := [tensor for tensor in tensors if tensor.requires_grad]:
            seed = torch.randn(outputs[0].shape, generator=torch.Generator().manual_seed(0)).to(outputs[0])
            outputs += torch.autograd.grad(outputs[0], leaves, seed)
        return outputs + tensors

    for actual, expected in zip(run(moved), run(inputs), strict=True):
        if isinstance(expected, torch.Tensor):
            assert actual.device.type == "npu"
            torch.testing.assert_close(actual.cpu(), expected, equal_nan=True, **tolerances)
        else:
            assert actual == expected
    assert os.environ.get("NPUKIT_FALLBACK") == "allow" or npukit.fallback_counts() == {}


def run_python(*arguments, **variables):
    """Runs Python in a process of its own, with only the given NPUKIT_ variables."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NPUKIT_")}
    environment |= {"PYTHONPATH": os.pathsep.join(sys.path)} | {name: str(value) for name, value in variables.items()}
    return subprocess.run(
        [sys.executable, *map(str, arguments)], env=environment, capture_output=True, text=True, timeout=200
    )


def output_of(code, imports="torch, npukit", **variables):
    """What a program prints. It must succeed."""
    result = run_python("-c", f"import {imports}\n" + textwrap.dedent(code), **variables)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def altered_driver(alteration):
    """The variables for the host driver with a change: see altered_driver.c."""
    find = Runfiles.Create().Rlocation
    return {
        "NPUKIT_DRIVER": find("npukit/core/runtime/libaltered_driver.so"),
        "HOST_DRIVER": find("npukit/core/_npukit/lib/libnpukit_host.so"),
        "ALTERATION": alteration,
    }
