"""Memory statistics, the per-process limit, and running out of memory."""

import pytest
import torch

import npukit  # noqa: F401
from _npukit import runtime
from core.tests.support import PROFILE

pytestmark = pytest.mark.usefixtures("device_works_afterwards")

MIB = 1 << 20


def test_memory_statistics():
    torch.npu.empty_cache()
    torch.npu.reset_peak_memory_stats()
    before, reserved = torch.npu.memory_allocated(), torch.npu.memory_reserved()
    small, large = torch.empty(100, device="npu"), torch.empty(30 * MIB, dtype=torch.uint8, device="npu")
    assert torch.npu.memory_allocated() - before == 512 + 30 * MIB
    assert torch.npu.memory_stats()["allocated_bytes.large_pool.current"] == 30 * MIB
    free, total = torch.npu.mem_get_info()
    # A profile's chip has memory of its own. The host's is shared with all else that runs.
    assert total - free == torch.npu.memory_reserved() if PROFILE else total - free > torch.npu.memory_reserved()
    assert total == torch.npu.get_device_properties().total_memory
    address = large.data_ptr()
    del small, large
    assert torch.empty(30 * MIB, dtype=torch.uint8, device="npu").data_ptr() == address
    torch.npu.empty_cache()
    assert (torch.npu.memory_allocated(), torch.npu.memory_reserved()) == (before, reserved)
    assert torch.npu.max_memory_allocated() - before == 512 + 30 * MIB
    assert "from large pool" in (summary := torch.npu.memory_summary()) and "30.00 MiB" in summary


def test_out_of_memory_gives_the_sizes():
    total = runtime.format_size(torch.npu.mem_get_info()[1])
    with pytest.raises(torch.OutOfMemoryError, match=f"allocate 4.00 TiB. npu:0 has a total capacity of {total}"):
        torch.empty(1 << 40, device="npu")
    x = torch.ones(4, device="npu")
    with pytest.raises(torch.OutOfMemoryError):
        x.resize_(1 << 40)
    assert x.tolist() == [1] * 4


def test_memory_fraction():
    torch.npu.set_per_process_memory_fraction(64 * MIB / torch.npu.mem_get_info()[1])
    try:
        torch.empty(10 * MIB, device="npu")
        torch.empty(14 * MIB, device="npu")  # Only once the first has left the cache.
        with pytest.raises(torch.OutOfMemoryError, match=r"allows 64\.00 MiB"):
            torch.empty(20 * MIB, device="npu")
    finally:
        torch.npu.set_per_process_memory_fraction(1.0)
    with pytest.raises(ValueError, match="Invalid fraction"):
        torch.npu.set_per_process_memory_fraction(1.5)
