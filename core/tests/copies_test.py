"""Copies between the host and the device."""

import pytest
import torch

import npukit  # noqa: F401
from core.tests.support import LONG_SLEEP, assert_equal

pytestmark = pytest.mark.usefixtures("device_works_afterwards")


def test_non_blocking_copies():
    pinned = torch.arange(1000.0).pin_memory()
    assert pinned.is_pinned() and not torch.ones(3).is_pinned()
    torch.npu._sleep(LONG_SLEEP)
    uploads = [source.to("npu", non_blocking=True) for source in (pinned, torch.arange(1000.0))]
    del pinned
    torch.zeros(1000, pin_memory=True)
    downloads = [upload[::2].to("cpu", torch.float64, non_blocking=True) for upload in uploads]
    assert not torch.npu.current_stream().query()
    torch.npu.synchronize()
    assert downloads[0].tolist() == downloads[1].tolist() == list(range(0, 1000, 2))
    assert torch.npu.host_memory_stats()["active_requests.current"] == 2


def test_non_blocking_upload_outlives_its_source():
    """Catches a queued copy that reads host memory after its tensor was freed."""
    busy = torch.ones(512, 512, device="npu")
    uploads = []
    for step in range(40):
        torch.mm(busy, busy)  # keeps the stream behind the host
        host = torch.full((3000,), float(step))
        uploads.append(host.to("npu", non_blocking=True, copy=True))
        del host
        torch.full((3000,), -1.0)  # likely to take over the freed block
    assert_equal(torch.stack(uploads), torch.arange(40.0)[:, None].expand(40, 3000))


def test_a_blocking_upload_is_done_with_its_pinned_source():
    pinned = torch.ones(10).pin_memory()
    torch.npu._sleep(LONG_SLEEP)
    x = pinned.to("npu")
    pinned.zero_()
    assert x.sum() == 10


def test_copies_between_views_leave_the_gaps():
    source, window = torch.arange(60.0).view(6, 10), (slice(1, 5), slice(2, 9, 3))
    expected = torch.full((6, 10), -1.0)
    expected[window] = source[window]
    for origin, target in [("npu", "cpu"), ("cpu", "npu"), ("npu", "npu")]:
        canvas = torch.full((6, 10), -1.0, device=target)
        canvas[window].copy_(source.to(origin)[window])
        assert torch.equal(canvas.cpu(), expected)
