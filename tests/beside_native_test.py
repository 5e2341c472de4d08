"""npu beside torch's own device for the same hardware: torch.cuda for the CUDA driver, and the CPU for the host's."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import npukit  # noqa: F401

ELEMENTS = 1 << 22
ROUNDS = 50  # Enough work to be still queued when the other side starts.


def to_native(tensor):
    return torch.from_dlpack(torch.npu.as_native(tensor))


@pytest.fixture(scope="module")
def native():
    return to_native(torch.zeros(1, device="npu")).device


def count_up(tensor):
    for _ in range(ROUNDS):
        tensor += 1


def test_a_tensor_goes_there_and_back_without_a_copy_and_in_order():
    x = torch.zeros(ELEMENTS, device="npu")
    count_up(x)
    theirs = to_native(x)
    count_up(theirs)
    back = torch.npu.from_dlpack(theirs)
    count_up(back)
    assert x.unique().tolist() == [3 * ROUNDS]


def test_their_tensor_outlives_their_reference(native):
    theirs = torch.arange(ELEMENTS, dtype=torch.int32, device=native)
    ours = torch.npu.from_dlpack(theirs[3::2])
    del theirs
    torch.zeros(ELEMENTS, dtype=torch.int32, device=native).sum().item()  # It would take the memory.
    assert torch.equal(ours.cpu(), torch.arange(3, ELEMENTS, 2, dtype=torch.int32))


def test_both_use_their_libraries_by_turns(native):
    """A convolution, a matmul and attention. Only npu has gradients: autograd takes one kind of accelerator."""
    torch.manual_seed(0)
    start = nn.Sequential(nn.Conv2d(8, 64, 3), nn.Flatten(2), nn.Linear(64, 64)).bfloat16()
    x = torch.randn(2, 8, 10, 10).bfloat16()

    def run(device):
        heads = copy.deepcopy(start).to(device)(x.to(device))[:, None]
        return F.scaled_dot_product_attention(heads, heads, heads, is_causal=True)

    for _ in range(3):
        with torch.no_grad():
            theirs = run(native)
        ours = run("npu")
        ours.sum().backward()
        torch.testing.assert_close(ours.detach().cpu(), theirs.cpu(), rtol=0.05, atol=0.05)
