"""Two devices."""

import pytest
import torch

import npukit  # noqa: F401
from core.tests.support import altered_driver, output_of


def test_the_current_device_places_new_tensors():
    assert torch.npu.device_count() == torch.accelerator.device_count() == 2
    with torch.npu.device(1):
        x = torch.ones(300, device="npu")
    assert (x.device.index, (x @ x).device.index, torch.ones(1, device="npu").device.index) == (1, 1, 0)
    assert torch.npu.memory_allocated(1) == 1536


def test_copies_wait_for_both_devices():
    with torch.npu.device(1):
        torch.npu._sleep(100_000_000)
    source = torch.arange(12.0, device="npu:1").view(3, 4) + 1
    expected = torch.arange(1.0, 13).view(3, 4)
    assert torch.equal(source.to("npu:0").cpu(), expected)
    assert torch.equal(source[:, ::2].to("npu:0", torch.int32).cpu(), expected[:, ::2].int())


def test_copies_go_through_the_host_if_the_driver_declines():
    code = 'print(torch.arange(3, device="npu:1").to("npu:0").clone().tolist())'
    assert output_of(code, NPUKIT_DEVICES=2, **altered_driver("no-peers")) == "[0, 1, 2]"


def test_an_interrupted_copy_does_not_land_in_a_later_tensor():
    code = """
        import os, threading
        source, target = torch.ones(1000, device="npu:1"), torch.empty(1000, device="npu:0")
        with torch.npu.device(1):
            torch.npu._sleep(3 * 10**9)
        threading.Timer(0.3, os.kill, (os.getpid(), 2)).start()
        try:
            target.copy_(source)
        except KeyboardInterrupt:
            del target
            later = torch.full((1000,), 7.0, device="npu:0")
            torch.npu.synchronize(1)
            print(later.min().item())
    """
    assert output_of(code, NPUKIT_DEVICES=2, NPUKIT_LAUNCH_BLOCKING=1) == "7.0"


def test_gradients_cross_devices():
    x = torch.ones(3, device="npu:0", requires_grad=True)
    (x * 2).to("npu:1").square().sum().backward()
    assert x.grad.tolist() == [8, 8, 8]


def test_ops_refuse_two_devices():
    a, b = torch.ones(2, 2, device="npu:0"), torch.ones(2, 2, device="npu:1")
    for op in (torch.add, torch.mm, lambda *pair: torch.cat(pair)):
        with pytest.raises(RuntimeError, match="Expected all tensors to be on the same device"):
            op(a, b)


def test_each_device_has_its_own_generator_and_faults():
    torch.manual_seed(1)
    assert torch.equal(torch.rand(5, device="npu:0").cpu(), torch.rand(5, device="npu:1").cpu())
    torch.ones(2, device="npu:1")[torch.tensor([5], device="npu:1")]
    torch.npu.synchronize(0)
    with pytest.raises(IndexError, match="index on npu:1"):
        torch.npu.synchronize(1)


def test_visible_devices_share_the_memory():
    code = "print(torch.npu.device_count(), torch.npu.mem_get_info(0)[1])"
    assert output_of(code, NPUKIT_VISIBLE_DEVICES="3,1") == f"2 {torch.npu.mem_get_info()[1] // 2}"
