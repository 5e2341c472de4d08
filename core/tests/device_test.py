"""Streams, events, memory and errors. Bazel runs this with and without the `discrete` profile."""

import copy
import io
import threading
import time

import pytest
import torch
import torch.nn.functional as F

import npukit  # noqa: F401
from _npukit import runtime
from core.tests.support import output_of

MIB = 1 << 20
LONG = 300_000_000  # Cycles of _sleep: far longer than the lines that follow it take.


@pytest.fixture(autouse=True)
def _device_works_afterwards():
    yield
    torch.npu.synchronize()
    assert (torch.ones(3, device="npu") + 1).tolist() == [2, 2, 2]


def test_work_is_asynchronous_and_in_order():
    x = torch.zeros(4, device="npu")
    torch.npu._sleep(LONG)
    x.add_(1).mul_(3)
    assert not torch.npu.current_stream().query()
    assert x.tolist() == [3] * 4
    assert torch.npu.current_stream().query()


def test_streams_are_independent_until_one_waits():
    x, slow = torch.zeros(4, device="npu"), torch.npu.Stream()
    torch.npu.synchronize()
    with torch.npu.stream(slow):
        assert torch.npu.current_stream() == slow == torch.accelerator.current_stream()
        torch.npu._sleep(LONG)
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
        torch.npu._sleep(LONG)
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
    torch.npu._sleep(LONG)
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
        torch.npu._sleep(LONG)
        out.copy_(x)
    x.record_stream(side)
    del x
    torch.zeros(MIB, device="npu")
    side.synchronize()
    assert out.min() == 1


def test_non_blocking_copies():
    pinned = torch.arange(1000.0).pin_memory()
    assert pinned.is_pinned() and not torch.ones(3).is_pinned()
    torch.npu._sleep(LONG)
    uploads = [source.to("npu", non_blocking=True) for source in (pinned, torch.arange(1000.0))]
    del pinned
    torch.zeros(1000, pin_memory=True)
    downloads = [upload[::2].to("cpu", torch.float64, non_blocking=True) for upload in uploads]
    assert not torch.npu.current_stream().query()
    torch.npu.synchronize()
    assert downloads[0].tolist() == downloads[1].tolist() == list(range(0, 1000, 2))
    assert torch.npu.host_memory_stats()["active_requests.current"] == 2


def test_a_blocking_upload_is_done_with_its_pinned_source():
    pinned = torch.ones(10).pin_memory()
    torch.npu._sleep(LONG)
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


def test_memory_statistics():
    torch.npu.empty_cache()
    torch.npu.reset_peak_memory_stats()
    before, reserved = torch.npu.memory_allocated(), torch.npu.memory_reserved()
    small, large = torch.empty(100, device="npu"), torch.empty(30 * MIB, dtype=torch.uint8, device="npu")
    assert torch.npu.memory_allocated() - before == 512 + 30 * MIB
    assert torch.npu.memory_stats()["allocated_bytes.large_pool.current"] == 30 * MIB
    free, total = torch.npu.mem_get_info()
    assert total - free == torch.npu.memory_reserved()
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


BAD_INDEX = {
    "index_select": lambda x, i: x.index_select(0, i),
    "embedding": lambda x, i: F.embedding(i, x),
    "index": lambda x, i: x[i],
    "gather": lambda x, i: x.gather(0, i[None]),
    "scatter": lambda x, i: x.scatter_(0, i[None], 0),
    "index_put": lambda x, i: x.index_put_((i,), x.new_zeros(())),
    "index_add": lambda x, i: x.index_add_(0, i, x[:2] * 0),
    "nll_loss_forward": lambda x, i: F.nll_loss(x.t()[:2], i),
}


@pytest.mark.parametrize("name", BAD_INDEX)
def test_an_index_out_of_range_names_the_op(name):
    x = torch.ones(10, 4, device="npu")
    with pytest.raises(IndexError, match=f"{name}\\w* on npu:0: index 12 is out of range for a dimension of size 10"):
        BAD_INDEX[name](x, torch.tensor([9, 12], device="npu")).cpu()
    assert x[:9].min() == 1


@pytest.mark.parametrize(
    ("offsets", "message"),
    [([0, 2, 1], "must not decrease"), ([0, -1, 2], "must not decrease"), ([0.0, 2.0], "must be int32 or int64")],
)
def test_bad_offsets_of_bags_raise(offsets, message):
    with pytest.raises(RuntimeError, match=message):
        F.embedding_bag(torch.arange(3).npu(), torch.randn(5, 1).npu(), torch.tensor(offsets).npu()).cpu()


@pytest.mark.parametrize("dtypes", [(torch.int64, torch.int16), (torch.uint8, torch.int32)])
def test_bags_promote_their_indices_and_offsets(dtypes):
    indices, offsets = torch.arange(3, dtype=dtypes[0]).npu(), torch.tensor([0, 2], dtype=dtypes[1]).npu()
    assert F.embedding_bag(indices, torch.arange(5.0)[:, None].npu(), offsets).tolist() == [[0.5], [2]]


def test_other_errors_of_queued_work():
    x = torch.arange(3, device="npu")
    with pytest.raises(RuntimeError, match="remainder on npu:0: ZeroDivisionError"):
        (x % x).cpu()
    with pytest.raises(RuntimeError, match="multinomial on npu:0: invalid multinomial distribution"):
        torch.multinomial(x * 0.0, 1).cpu()


MIXED = {
    "add": lambda x, y: x + y,
    "add_": lambda x, y: x.add_(y),
    "mm": torch.mm,
    "linear": F.linear,
    "cat": lambda x, y: torch.cat([x, y]),
    "where": lambda x, y: torch.where(x > 0, x, y),
    "masked_fill": lambda x, y: x.masked_fill(y > 0, 1),
    "embedding": lambda x, y: F.embedding(x.long(), y),
    "gather": lambda x, y: x.gather(0, y.long()),
    "layer_norm": lambda x, y: F.layer_norm(x, (2,), y[0]),
    "conv": lambda x, y: F.conv2d(x[None], y[None, None]),
}


@pytest.mark.parametrize("name", MIXED)
def test_mixed_devices_give_the_usual_message(name):
    here, there = torch.ones(2, 2, device="npu"), torch.ones(2, 2)
    for pair in ((here, there), (there, here)):
        with pytest.raises(RuntimeError, match=r"Expected all tensors to be on the same device|should be the same"):
            MIXED[name](*pair)


def test_a_storage_that_was_shrunk_is_not_read():
    x = torch.ones(1000, device="npu")
    x.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="needs 4000 bytes, but its storage has been resized to 0"):
        x + 1


def test_modules_move_save_and_keep_tied_weights():
    model = torch.nn.Sequential(torch.nn.Embedding(5, 3), torch.nn.Linear(3, 5))
    model[1].weight = model[0].weight
    expected = copy.deepcopy(model.state_dict())
    model.npu()
    assert model[1].weight is model[0].weight and model[0].weight.is_npu
    torch.save(copy.deepcopy(model).state_dict(), file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()))
    assert loaded["0.weight"].device == torch.device("npu:0")
    torch.testing.assert_close(loaded, expected, check_device=False)


def test_generator_state_is_the_seed_and_the_offset():
    generator = torch.Generator("npu").manual_seed(258)
    first = torch.rand(4, device="npu", generator=generator)
    assert generator.get_state().tolist() == [2, 1, 0, 0, 0, 0, 0, 0, 4, 0, 0, 0, 0, 0, 0, 0]
    assert torch.equal(torch.rand(4, device="npu", generator=generator.manual_seed(258)), first)
    # The low 24 bits of Philox's first word for a key and a counter of 0.
    assert torch.rand(1, device="npu", generator=generator.manual_seed(0)).item() == 0x27E8D5 / 2**24


def test_there_is_no_second_device():
    for use in (lambda: torch.ones(1, device="npu:1"), lambda: torch.npu.set_device(1), lambda: torch.npu.Stream(1)):
        with pytest.raises(RuntimeError, match="There is no npu:1, as the device count is 1"):
            use()
    assert torch.npu.current_device() == 0


def test_flushing_denormals_on_the_cpu_changes_no_launch():
    # In a new process, whose threads start while the mode is on. Small launches run in the caller.
    program = """
        tiny = torch.full((1 << 22,), 1e-40).npu()
        assert torch.set_flush_denormal(True)
        results = []
        for x in (tiny[:16], tiny):
            torch.npu.synchronize()
            results += [x * 2, x.view(-1, 4) @ torch.ones(4, 4, device="npu")]
        assert torch.tensor([1e-38]).div(4).item() == 0, "the CPU must keep its mode"
        print(*(int(result.view(torch.int32).count_nonzero()) for result in results))
    """
    assert output_of(program).split() == ["16", "16", str(1 << 22), str(1 << 22)]
