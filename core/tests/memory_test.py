"""Reserved memory stays near the peak in use, and steady work allocates nothing from the driver."""

import gc

import pytest
import torch
from torch import nn

import npukit  # noqa: F401
from core.tests.support import LONG_SLEEP

MIB = 1 << 20
SLACK = 128 * MIB


@pytest.fixture(autouse=True)
def _from_an_empty_cache():
    gc.collect()
    torch.npu.empty_cache()
    torch.npu.reset_peak_memory_stats()


def segments_allocated():
    return torch.npu.memory_stats()["segment.all.allocated"]


def test_a_growing_tensor_does_not_fill_the_machine():
    cache = torch.zeros(1, 8, 1, 4096, device="npu")
    one = torch.ones_like(cache)
    for _ in range(600):
        cache = torch.cat([cache, one], 2)
    assert torch.npu.max_memory_reserved() < 600 * MIB
    assert cache[0, :, :, 0].sum().item() == 8 * 600


def test_several_growing_tensors_among_others_that_stay():
    caches, kept = [torch.zeros(1, 1 << 18, device="npu") for _ in range(4)], []
    for _ in range(60):
        caches = [torch.cat([cache, cache[:1] + 1]) for cache in caches]
        kept.append(caches[0][:2].clone())
    assert torch.npu.max_memory_reserved() < 4 * torch.npu.max_memory_allocated() + SLACK
    assert [cache[:, 0].sum().item() for cache in caches] == [60] * 4


def test_streams_that_are_used_once_give_their_memory_back():
    for _ in range(32):
        with torch.npu.stream(torch.npu.Stream()):
            assert torch.ones(16 * MIB, device="npu")[-1].item() == 1
    assert torch.npu.max_memory_reserved() <= 4 * 64 * MIB + SLACK


def test_a_segment_outlives_the_work_that_is_queued_on_it():
    with torch.npu.stream(slow := torch.npu.Stream()):
        torch.npu._sleep(5 * 10**9)
        total = torch.ones(16 * MIB, device="npu").sum()
    for size in range(64, 128, 8):
        torch.empty(size * MIB, dtype=torch.uint8, device="npu")
    slow.synchronize()
    assert total.item() == 16 * MIB


def test_a_segment_outlives_the_work_of_a_stream_that_was_not_recorded():
    x = torch.ones(16 * MIB, device="npu")
    torch.npu.synchronize()
    with torch.npu.stream(slow := torch.npu.Stream()):
        torch.npu._sleep(LONG_SLEEP)
        total = x.sum()
    del x
    torch.npu.empty_cache()
    slow.synchronize()
    assert total.item() == 16 * MIB


def test_steady_training_allocates_no_segment():
    layers = [nn.Conv2d(3, 32, 1), nn.ReLU(), nn.Conv2d(32, 64, 1), nn.ReLU(), nn.Conv2d(64, 96, 1), nn.MaxPool2d(4)]
    model = nn.Sequential(*layers).npu()
    optimizer = torch.optim.AdamW(model.parameters())

    def epoch():
        for batch in (4, 8, 16, 5):
            optimizer.zero_grad()
            model(torch.ones(batch, 3, 96, 96, device="npu")).mean().backward()
            optimizer.step()
        return segments_allocated()

    epoch(), epoch()
    assert epoch() == epoch()


def test_streams_that_take_turns_settle():
    streams = [torch.npu.Stream() for _ in range(4)]

    def step():
        for stream in streams:
            with torch.npu.stream(stream):
                torch.empty(200 * MIB, dtype=torch.uint8, device="npu")
        return segments_allocated()

    step(), step()
    assert step() == step()


def captured(x):
    graph = torch.npu.NPUGraph()
    graph.capture_begin()
    y = (x + 1).exp()
    graph.capture_end()
    return graph, y


@pytest.mark.parametrize("graph_goes_first", [False, True])
def test_a_dropped_graph_gives_its_pool_back(graph_goes_first):
    x = torch.zeros(8 * MIB, device="npu")
    before = torch.npu.memory_reserved()
    graph, y = captured(x)
    graph.replay()
    torch.npu.synchronize()
    if graph_goes_first:
        del graph
        assert y[-1].item() == pytest.approx(2.71828)
    graph = y = None
    assert torch.npu.memory_reserved() == before


def test_dropping_a_graph_does_not_wait_for_its_replay():
    x = torch.zeros(8 * MIB, device="npu")
    graph, y = captured(x)
    torch.npu._sleep(2 * 10**9)
    graph.replay()
    del graph
    assert not torch.npu.current_stream().query()
    assert y[-1].item() == pytest.approx(2.71828)


def test_a_dropped_pool_outlives_an_eager_backward_on_the_stream_of_the_capture():
    x = torch.zeros(8 * MIB, device="npu", requires_grad=True)
    with torch.npu.graph(graph := torch.npu.NPUGraph()):
        stream, y = torch.npu.current_stream(), x.exp()
    graph.replay()
    torch.npu.synchronize()
    with torch.npu.stream(stream):
        torch.npu._sleep(LONG_SLEEP)
        y.sum().backward()
    del graph, y
    stream.synchronize()
    assert x.grad.sum().item() == 8 * MIB


@pytest.mark.parametrize("kept_size", [1.5, 9, 12])
def test_small_results_that_stay_do_not_pin_a_growing_tensors_segments(kept_size):
    def mebibytes(size):
        return torch.empty(int(size * MIB), dtype=torch.uint8, device="npu")

    kept = []
    for step in range(60):
        mebibytes(200 + 6 * step)
        scores = mebibytes(197 + 6 * step)
        kept.append(mebibytes(kept_size))
        del scores
    assert torch.npu.max_memory_reserved() < 4 * torch.npu.max_memory_allocated() + SLACK
