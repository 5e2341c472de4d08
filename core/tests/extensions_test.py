"""What the runtime asks of a driver that has the extensions of a GPU's. spying_driver.cc is that driver."""

import ctypes
import os
from collections.abc import Callable, Iterator
from typing import Any

import pytest
import torch
import torch.nn.functional as F

import npukit
from _npukit import runtime
from core.tests.support import assert_close, assert_equal, to_npu
from npukit import _C

SPY = ctypes.CDLL(os.path.abspath(os.environ["NPUKIT_DRIVER"]))
SPY.TakeLog.restype = ctypes.c_char_p


def logged(*starts: str) -> list[str]:
    """The lines since the last call that begin with one of these."""
    return [line for line in SPY.TakeLog().decode().splitlines() if line.startswith(starts)]


def set_quirk(quirk: str) -> None:
    SPY.SetQuirk(quirk.encode())


@pytest.fixture(autouse=True)
def fresh_spy() -> Iterator[None]:
    torch.manual_seed(0)
    npukit.reset_counts()
    logged()
    yield
    set_quirk("")
    torch.use_deterministic_algorithms(False)


def test_a_program_is_named_and_a_layout_that_repeats_stays_bound() -> None:
    x = torch.randn(41).to("npu")
    rounds = []
    for _ in range(3):
        for part in (x[:37], x[1:38], x[:38]):
            assert_close(part.erf(), part.cpu().erf())
        rounds.append(logged("load", "bind"))
    assert (rounds[0], rounds[2]) == (["load erf", "bind 37;", "bind 37;", "bind 38;"], [])
    x[4:].erf()
    assert logged("bind") == []


@pytest.mark.parametrize(("repeats", "most"), [(1, 500), (2, 2049)])
def test_bindings_stay_bounded_while_layouts_change(repeats: int, most: int) -> None:
    x = torch.ones(6000, device="npu")
    for size in range(1, 6000):
        for _ in range(repeats):
            x[:size].neg()
    lines = logged("bind", "unbind")
    assert len(lines) - 2 * lines.count("unbind") <= most


def test_a_workspace_is_nobodys_memory_and_is_given_back() -> None:
    x = torch.randn(5, 700)
    moved = x.to("npu")
    before = torch.npu.memory_allocated()
    torch.npu.reset_peak_memory_stats()
    total = moved.sum(1)
    assert torch.npu.max_memory_allocated() - before == 512 + 3072
    assert torch.npu.memory_allocated() - before == 512
    assert_close(total, x.sum(1))
    assert_equal(moved, x)


def test_a_layout_that_is_declined_is_split_even_in_a_graph() -> None:
    set_quirk("bind 13 7 3;")
    x = torch.randn(13, 7, 3)
    moved = x.to("npu")
    with torch.npu.graph(graph := torch.npu.NPUGraph()):
        out = moved.softmax(1).neg().abs()
    graph.replay()
    assert_close(out, x.softmax(1))
    assert_close(moved.softmax(2), x.softmax(2))
    assert "_softmax" in runtime.split_counts()


def test_a_nondeterministic_binding_is_reported() -> None:
    x = torch.ones(29, 31).to("npu")
    set_quirk("nondeterministic bind 29 31")
    torch.use_deterministic_algorithms(True)
    with pytest.raises(RuntimeError, match=r"sum.* on this npu driver does not have a deterministic"):
        x.sum(1)


def test_a_plan_is_made_for_each_alignment_up_to_16_bytes() -> None:
    flat, b = torch.randn(200), torch.randn(9, 9)
    moved = flat.to("npu")
    for start in (0, 4, 64, 1, 3, 2):
        assert_close(moved[start : start + 81].view(9, 9) @ b.to("npu"), flat[start : start + 81].view(9, 9) @ b)
    assert logged("prepare") == [f"prepare matmul 1 math 0 aligned 16 {bytes} 16 16" for bytes in (16, 4, 8)]


def test_the_math_mode_follows_the_settings_of_torch_cuda() -> None:
    def modes(size: int, dtype: torch.dtype = torch.float32) -> dict[str, str]:
        x = torch.ones(1, size, size, size, dtype=dtype, device="npu")
        F.conv2d(x, x[..., :2, :2])
        x[0, 0] @ x[0, 0]
        return {line.split()[1]: line.split()[4] for line in logged("prepare")}

    assert modes(5) == {"convolution": "1", "matmul": "0"}
    try:
        torch.set_float32_matmul_precision("high")
        assert modes(6, torch.float16) == {"convolution": "0", "matmul": "0"}
        torch.backends.cudnn.allow_tf32 = False
        assert modes(5) == {"convolution": "0", "matmul": "1"}
    finally:
        torch.set_float32_matmul_precision("highest")
        torch.backends.cudnn.allow_tf32 = True


def test_only_an_event_with_timing_is_timed() -> None:
    timed, untimed = torch.npu.Event(enable_timing=True), torch.npu.Event()
    timed.record()
    assert logged("event") == []
    untimed.record()
    assert logged("event") == ["event 1"]


def step(x: torch.Tensor) -> torch.Tensor:
    return (torch.zeros_like(x).add_(x @ x).clone() * torch.rand_like(x)).sum(1)


@pytest.mark.parametrize(
    ("quirk", "calls"),
    [
        ("", ["create_graph 3 1 0 2 0 0 0", "launch_graph", *["update_graph 4", "launch_graph"] * 2]),
        ("update_graph", ["create_graph 3 1 0 2 0 0 0", "launch_graph", "update_graph 4"]),
        ("create_graph", ["create_graph 3 1 0 2 0 0 0"]),
    ],
)
def test_a_replay_is_one_launch_unless_the_driver_declines(quirk: str, calls: list[str]) -> None:
    set_quirk(quirk)
    x = torch.randn(8, 8).to("npu")
    expected = [step(x) for _ in range(3)]
    counts = npukit.launch_counts()
    with torch.npu.graph(graph := torch.npu.NPUGraph()):
        out = step(x)
    torch.npu.manual_seed(0)
    npukit.reset_counts()
    logged()
    for numbers in expected:
        graph.replay()
        assert_equal(out, numbers.cpu())
    assert logged("create_graph", "update_graph", "launch_graph") == calls
    assert npukit.launch_counts() == counts


def test_a_copy_to_the_host_divides_a_graph() -> None:
    x, pinned = torch.ones(4, device="npu"), torch.empty(4).pin_memory()
    with torch.npu.graph(graph := torch.npu.NPUGraph()):
        pinned.copy_(x.neg_().mul_(2), non_blocking=True)
        x.add_(5).mul_(3).neg_()
    graph.replay()
    assert logged("create_graph", "launch_binding") == ["launch_binding", "create_graph 0 0", "create_graph 0 0 0"]
    assert (x.tolist(), pinned.tolist()) == ([-9] * 4, [-2] * 4)


def test_a_fault_in_a_graph_names_its_op() -> None:
    x, index = torch.ones(4, device="npu"), torch.tensor([9]).to("npu")
    with torch.npu.graph(graph := torch.npu.NPUGraph()):
        x.exp().index_select(0, index).neg()
    with pytest.raises(IndexError, match="index_select on npu:0: index 9"):
        graph.replay()
        torch.npu.synchronize()
    assert logged("launch_graph")


def test_a_graph_moves_to_new_inputs_that_are_as_well_aligned() -> None:
    x = torch.zeros(8, device="npu")
    graph = _C.Graph()
    graph.begin(_C.new_pool())
    out = x.cos().neg()
    graph.end()
    replay = _C.Replayer(graph, [x], [out])
    values = torch.randn(64)

    def imported(start: int) -> torch.Tensor:
        return torch.npu.from_dlpack(values[start : start + 8].__dlpack__())

    # An import that has been given back leaves its handle to the next, which stands for other memory.
    for start in (4, 16, 32, 48):
        results = replay([imported(start)])
        assert results is not None
        assert_close(results[0], -values[start : start + 8].cos())
        torch.npu.synchronize()
    assert len(logged("update_graph")) == 3
    assert replay([imported(1)]) is None


CACHES: dict[str, Callable[[torch.Tensor, int], torch.Tensor]] = {
    "static": lambda whole, length: whole[:, :, :length],
    "concatenated": lambda whole, length: whole[:, :, :length].contiguous(),
    "interleaved": lambda whole, length: whole[:, :, :length].transpose(1, 2).contiguous().transpose(1, 2),
}


@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize("cache", CACHES)
def test_a_growing_cache_needs_a_plan_only_when_it_doubles(cache: str, is_masked: bool) -> None:
    query, keys, values = torch.randn(2, 4, 1, 8), torch.randn(2, 2, 200, 8), torch.randn(2, 2, 200, 8)
    seen = torch.rand(2, 1, 1, 200) < 0.8

    def attend(length: int, device: str) -> torch.Tensor:
        key, value = (CACHES[cache](whole.to(device), length) for whole in (keys, values))
        mask = seen.to(device)[..., :length] if is_masked else None
        return F.scaled_dot_product_attention(query.to(device), key, value, mask, enable_gqa=True)

    for length in range(2, 140):
        assert_close(attend(length, "npu"), attend(length, "cpu"))
    assert [line.split()[1:3] for line in logged("prepare")] == [["attention", "2"]] * 3


def attend_with_dropout(size: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Gives the weights after dropout, as the forward pass and as the backward pass have them."""
    query, key = torch.randn(2, 1, 1, size, size).to("npu")
    value = to_npu(torch.eye(size)[None, None].requires_grad_())
    out = F.scaled_dot_product_attention(query, key, value, dropout_p=0.5)
    return out.detach(), torch.autograd.grad(out, value, value.detach().mT)[0].mT


@pytest.mark.parametrize(
    ("size", "quirk", "versions"),
    [
        (16, "", ["attention_backward 2", "attention 2", "attention_backward 2"]),
        (17, "prepare attention_backward", ["attention_backward 2", "attention 1", "attention_backward 1"]),
        (18, "prepare attention 2", ["attention_backward 2", "attention 2", "attention 1", "attention_backward 1"]),
        (19, "nondeterministic prepare attention_b", ["attention_backward 2", "attention 1", "attention_backward 1"]),
    ],
)
def test_both_passes_have_the_same_mask_for_dropout(size: int, quirk: str, versions: list[str]) -> None:
    set_quirk(quirk)
    torch.use_deterministic_algorithms(True)
    forward, backward = attend_with_dropout(size)
    assert 0.3 < (forward == 0).float().mean().item() < 0.7
    assert_close(backward, forward.cpu())
    assert [" ".join(line.split()[1:3]) for line in logged("prepare attention")] == versions


def test_a_drivers_own_mask_is_replayed_in_both_passes() -> None:
    query, key = torch.randn(2, 1, 1, 16, 16).to("npu")
    value = to_npu(torch.eye(16)[None, None].requires_grad_())
    with torch.npu.graph(graph := torch.npu.NPUGraph()):
        out = F.scaled_dot_product_attention(query, key, value, dropout_p=0.5)
        grad = torch.autograd.grad(out, value, value.detach())[0]
    masks = []
    for _ in range(2):
        graph.replay()
        assert_close(grad.mT, out.cpu())
        masks.append(out.cpu() == 0)
    assert not torch.equal(*masks)


def test_a_backward_pass_that_is_declined_too_late_raises() -> None:
    set_quirk("nondeterministic prepare attention_backward")
    x = to_npu(torch.randn(1, 1, 21, 4, requires_grad=True))
    out = F.scaled_dot_product_attention(x, x, x, dropout_p=0.5)
    torch.use_deterministic_algorithms(True)
    with pytest.raises(RuntimeError, match="now declines its backward pass"):
        out.sum().backward()


@pytest.mark.parametrize(
    ("stream", "calls"),
    [
        (None, ["make_native_wait 0", "wait_for_native 0"]),
        (1, ["make_native_wait 1", "wait_for_native 1"]),
        (4096, ["make_native_wait 4096"]),
        (-1, []),
    ],
)
def test_an_export_orders_the_native_stream(stream: int | None, calls: list[str]) -> None:
    x = torch.ones(4, device="npu")
    torch.from_dlpack(torch.npu.as_native(x).__dlpack__(stream=stream, max_version=(1, 0)))
    assert logged("make_native_wait", "wait_for_native") == calls


def test_a_producer_is_given_the_native_handle_of_the_current_stream() -> None:
    class Producer:
        def __dlpack_device__(self) -> tuple[int, int]:
            return (1, 0)

        def __dlpack__(self, stream: int) -> Any:
            self.stream = stream
            return torch.ones(2).__dlpack__()

    with torch.npu.Stream() as side:
        assert torch.npu.from_dlpack(producer := Producer()).tolist() == [1, 1]
    assert producer.stream == side.native_handle != torch.npu.current_stream().native_handle
    assert producer.stream % 2 == 1  # The spy's handles are odd.
    side.wait_native(77)
    assert logged("wait_for_native") == ["wait_for_native 77"]
