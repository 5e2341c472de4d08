"""Tensors that cross processes: from the workers of a DataLoader, and through a queue."""

import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

import npukit  # noqa: F401
from core.tests.support import PROFILE, assert_equal, run_python, to_npu


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_data_loader_with_workers_pins_its_batches():
    data = torch.arange(96.0).view(24, 4)
    torch.npu.init()
    batches = [batch for (batch,) in DataLoader(TensorDataset(data), 5, num_workers=2, pin_memory=True, timeout=120)]
    assert all(batch.is_pinned() for batch in batches)
    assert torch.equal(torch.cat([batch.to("npu", non_blocking=True) for batch in batches]).cpu(), data)


@pytest.mark.filterwarnings("ignore:.*pin_memory.*no accelerator", "ignore:.*multi-threaded.*fork")
def test_data_loader_with_workers_and_pinned_batches():
    """Catches pinned batches that fail or are not on the CPU, once the device is in use."""
    data = torch.arange(96.0).reshape(24, 4)
    assert_equal(to_npu(data) + 1, data + 1)  # the device is running before the workers fork
    batches = []
    options = {"num_workers": 2, "pin_memory": True, "timeout": 120, "multiprocessing_context": "fork"}
    for (batch,) in DataLoader(TensorDataset(data), batch_size=5, **options):
        assert batch.device.type == "cpu"
        assert batch.is_pinned()
        batches.append(batch.to("npu", non_blocking=True))
    assert_equal(torch.cat(batches), data)


SENDER = """
import torch, npukit

def send(queue, replies):
    whole = torch.arange(6.0, device="npu")
    parts = [torch.ones(2, 3, device="npu"), torch.zeros(1, 3, device="npu")]
    nested = [torch.nested.as_nested_tensor(parts, layout=layout) for layout in (torch.strided, torch.jagged)]
    queue.put((whole, whole[::2], torch.nn.Parameter(whole[:0]), torch.ones(2), *nested))
    replies.get(timeout=100)
    queue.put(whole.tolist())

if __name__ == "__main__":
    context = torch.multiprocessing.get_context("spawn")
    queue, replies = context.Queue(), context.Queue()
    (sender := context.Process(target=send, args=(queue, replies))).start()
    whole, view, empty, on_cpu, *nested = queue.get(timeout=100)
    view.neg_()
    torch.npu.synchronize()
    replies.put(None)
    print(queue.get(timeout=100))
    sender.join()
    print((whole + 1).tolist(), empty.device, on_cpu.is_shared(), sender.exitcode)
    for tensor in nested:
        print(tensor.device, [part.sum().item() for part in tensor.unbind()])
    del whole, view, empty, nested, tensor
    torch.npu.empty_cache()
    print(torch.npu.memory_reserved())
"""


def test_tensors_cross_a_queue_share_memory_and_outlive_the_sender(tmp_path):
    (script := tmp_path / "sender.py").write_text(SENDER)
    result = run_python(script, NPUKIT_PROFILE=PROFILE)
    assert result.stdout.splitlines() == [
        "[-0.0, 1.0, -2.0, 3.0, -4.0, 5.0]",
        "[1.0, 2.0, -1.0, 4.0, -3.0, 6.0] npu:0 True 0",
        *["npu:0 [6.0, 0.0]"] * 2,
        "0",
    ], result.stderr
