"""With a fault injected at each allocation, launch and copy of a training step in turn, nothing is lost."""

import gc
import itertools

import pytest
import torch
from torch import nn

from _npukit import runtime
from core.tests.support import PROFILE, output_of
from npukit._exit import wait_for_autograd


def step():
    """From the host's numbers to the new weights, on the host again."""
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Embedding(9, 8), nn.Conv1d(4, 4, 1), nn.LayerNorm(8), nn.GELU(), nn.Dropout(), nn.Linear(8, 3)
    )
    optimizer = torch.optim.AdamW(model.to("npu").parameters(), fused=True)
    tokens = torch.randint(9, (2, 4)).pin_memory().to("npu", non_blocking=True)
    y = model(tokens)[None]
    nn.functional.cross_entropy(nn.functional.scaled_dot_product_attention(y, y, y)[0], tokens[:, 1:] % 4).backward()
    optimizer.step()
    return torch.cat([parameter.detach().flatten() for parameter in model.parameters()]).cpu()


@pytest.mark.parametrize("kind", ["block", "segment", "launch", "queued launch", "copy"])
def test_a_step_is_right_or_raises_and_the_next_is_right(kind):
    expected, raised = step(), 0
    gc.collect(), gc.freeze()
    idle = torch.npu.memory_allocated(), torch.npu.host_memory_stats()["active_bytes.current"]
    for skipped in itertools.count():
        torch.npu.empty_cache()
        runtime.inject_fault(kind, skipped)
        try:
            assert torch.equal(step(), expected)
        except torch.OutOfMemoryError:
            raised += 1
        if not runtime.inject_fault("", 0):
            break
        torch.npu.synchronize()
        wait_for_autograd()  # Its thread drops its tensors after a failed backward has raised.
        gc.collect()
        assert (torch.npu.memory_allocated(), torch.npu.host_memory_stats()["active_bytes.current"]) == idle
        assert torch.equal(step(), expected)
    print(f"{kind}: {skipped} faults, of which {raised} raised")
    # When the driver has no memory, the allocator tries again.
    assert skipped > 0 and raised == (0 if kind == "segment" else skipped)


@pytest.mark.parametrize("skipped", [0, 20, 40])
def test_after_a_lost_device_every_call_raises_and_exit_is_clean(skipped):
    code = f"""
        import pytest, runpy
        from _npukit import runtime
        step, x, event = runpy.run_path({__file__!r})["step"], torch.ones(9, device="npu"), torch.npu.Event()
        with torch.npu.graph(graph := torch.npu.NPUGraph()):
            x.exp()
        graph.replay(), x.record_stream(torch.npu.Stream())
        runtime.inject_fault("device", {skipped})
        calls = [step, x.exp, x.cpu, x.zero_, graph.replay, event.record, torch.npu.synchronize]
        for call in [*calls, lambda: torch.empty(1, device="npu"), torch.npu.current_stream().query]:
            with pytest.raises(RuntimeError, match="the device is lost"):
                call()
        print("raised")
    """
    assert output_of(code, _NPUKIT_FAULTS=1, NPUKIT_PROFILE=PROFILE) == "raised"
