"""The state of the device's random number generator."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import npukit  # noqa: F401
from core.tests.support import assert_equal

pytestmark = pytest.mark.usefixtures("seeded", "device_works_afterwards")


def test_generator_state_is_the_seed_and_the_offset():
    generator = torch.Generator("npu").manual_seed(258)
    first = torch.rand(4, device="npu", generator=generator)
    assert generator.get_state().tolist() == [2, 1, 0, 0, 0, 0, 0, 0, 4, 0, 0, 0, 0, 0, 0, 0]
    assert torch.equal(torch.rand(4, device="npu", generator=generator.manual_seed(258)), first)
    # The low 24 bits of Philox's first word for a key and a counter of 0.
    assert torch.rand(1, device="npu", generator=generator.manual_seed(0)).item() == 0x27E8D5 / 2**24


def test_generator_resumes_from_saved_state():
    """Catches a saved generator state that holds the seed but not the position."""
    first, second = torch.Generator("npu").manual_seed(11), torch.Generator("npu")
    opening = torch.rand(37, device="npu", generator=first)
    second.set_state(first.get_state())
    following = torch.rand(37, device="npu", generator=first)
    assert not torch.equal(following, opening)
    assert_equal(torch.rand(37, device="npu", generator=second), following.cpu())
    assert_equal(torch.rand(37, device="npu", generator=second.manual_seed(11)), opening.cpu())


def test_fork_rng_and_checkpointing_restore_the_generator():
    with torch.random.fork_rng(device_type="npu"):
        inside = torch.rand(5, device="npu")
    assert torch.equal(inside, torch.rand(5, device="npu"))
    for reentrant in (False, True):
        x = torch.ones(2000, device="npu", requires_grad=True)
        out = checkpoint(lambda t: F.dropout(t, 0.5) * t, x, use_reentrant=reentrant)
        out.sum().backward()
        assert 800 < out.count_nonzero() < 1200 and torch.equal(x.grad, 2 * out)
