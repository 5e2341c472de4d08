"""Streams and events: the order of work, and its timing."""

import threading
import time

import pytest
import torch

import npukit  # noqa: F401
from core.tests.support import LONG_SLEEP

pytestmark = pytest.mark.usefixtures("device_works_afterwards")

MIB = 1 << 20


def test_work_is_asynchronous_and_in_order():
    x = torch.zeros(4, device="npu")
    torch.npu._sleep(LONG_SLEEP)
    x.add_(1).mul_(3)
    assert not torch.npu.current_stream().query()
    assert x.tolist() == [3] * 4
    assert torch.npu.current_stream().query()


def test_streams_are_independent_until_one_waits():
    x, slow = torch.zeros(4, device="npu"), torch.npu.Stream()
    torch.npu.synchronize()
    with torch.npu.stream(slow):
        assert torch.npu.current_stream() == slow == torch.accelerator.current_stream()
        torch.npu._sleep(LONG_SLEEP)
        x.fill_(1)
    assert torch.npu.current_stream() == torch.npu.default_stream()
    assert x.tolist() == [0] * 4
    torch.npu.current_stream().wait_stream(slow)
    assert x.tolist() == [1] * 4


@pytest.mark.parametrize("copies", [None, True])
@pytest.mark.parametrize("consumer", ["default", "side", "foreign"])
def test_dlpack_orders_the_consumers_stream_after_the_producers(consumer, copies):
    x, producer, side = torch.zeros(4, device="npu"), torch.npu.Stream(), torch.npu.Stream()
    handle = {"default": None, "side": side.native_handle, "foreign": 12345}[consumer]
    torch.npu.synchronize()
    with torch.npu.stream(producer):
        torch.npu._sleep(LONG_SLEEP)
        capsule = x.fill_(1).__dlpack__(stream=handle, copy=copies)
        assert producer.query() == (consumer == "foreign")
    with torch.npu.stream(side if consumer == "side" else None):
        assert torch.from_dlpack(capsule).tolist() == [1] * 4


def test_each_thread_has_its_own_current_stream():
    seen = []
    with torch.npu.Stream(priority=-1) as urgent:
        thread = threading.Thread(target=lambda: seen.append(torch.npu.current_stream()))
        thread.start()
        thread.join()
    assert (urgent.priority, seen) == (-1, [torch.npu.default_stream()])


def test_events_time_and_order_work():
    start, end = torch.npu.Event(enable_timing=True), torch.npu.Event(enable_timing=True)
    assert end.query()
    before = time.perf_counter()
    start.record()
    torch.npu._sleep(LONG_SLEEP)
    end.record()
    assert not end.query()
    with pytest.raises(RuntimeError, match="must be completed"):
        start.elapsed_time(end)
    end.synchronize()
    assert 200 < start.elapsed_time(end) <= 1000 * (time.perf_counter() - before)


def test_record_stream_keeps_a_block_from_being_reused():
    x, out, side = torch.ones(MIB, device="npu"), torch.empty(MIB, device="npu"), torch.npu.Stream()
    side.wait_stream(torch.npu.current_stream())
    with torch.npu.stream(side):
        torch.npu._sleep(LONG_SLEEP)
        out.copy_(x)
    x.record_stream(side)
    del x
    torch.zeros(MIB, device="npu")
    side.synchronize()
    assert out.min() == 1
