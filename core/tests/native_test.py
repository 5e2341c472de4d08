"""Tensors that share memory with the device's own software. For the host driver, that is the CPU's."""

import weakref

import numpy as np
import pytest
import torch

import npukit  # noqa: F401
from core.tests.support import LONG_SLEEP, altered_driver, assert_close, assert_equal, output_of


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.bool])
def test_an_export_shares_memory_after_the_queued_work(dtype: torch.dtype) -> None:
    x = torch.zeros(4, 6, dtype=dtype, device="npu")
    torch.npu._sleep(LONG_SLEEP // 10)
    shared = torch.from_dlpack(torch.npu.as_native(x.fill_(1)[1:, ::2].t()))
    assert shared.device.type == "cpu" and shared.stride() == (2, 6) and shared.all()
    shared[1, 2] = 0
    assert (x == 0).nonzero().tolist() == [[3, 2]]


def test_an_export_keeps_its_memory_and_may_be_a_copy() -> None:
    x = torch.arange(4.0, device="npu")
    shared, copied = np.from_dlpack(torch.npu.as_native(x)), torch.from_dlpack(torch.npu.as_native(x), copy=True)
    x.neg_()
    del x
    assert torch.ones(4, device="npu").sum().item() == 4
    assert (shared.tolist(), copied.tolist()) == ([0, -1, -2, -3], [0, 1, 2, 3])


def test_an_import_shares_memory_at_any_offset() -> None:
    whole = torch.randn(7, 9)
    part, expected = whole[1:, 1::2], whole.clone()
    allocated = torch.npu.memory_allocated()
    x, again = torch.npu.from_dlpack(part), torch.npu.from_dlpack(part.__dlpack__())
    assert (x.device.type, x.stride(), torch.npu.memory_allocated()) == ("npu", part.stride(), allocated)
    assert_close(x @ again.t(), part @ part.t())
    torch.from_dlpack(x[1:]).mul_(2)
    torch.npu.synchronize()
    expected[2:, 1::2] *= 2
    assert torch.equal(whole, expected)
    assert torch.from_dlpack(torch.npu.as_native(x)).data_ptr() == part.data_ptr()


def test_an_import_is_given_back_only_after_its_work_and_its_graphs() -> None:
    array = np.ones(1000, np.float32)
    alive = weakref.ref(array)
    x = torch.npu.from_dlpack(array)
    with torch.npu.graph(graph := torch.npu.NPUGraph()):
        total = x.sum()
    del array, x
    torch.npu.synchronize()
    assert alive() is not None
    torch.npu._sleep(LONG_SLEEP)
    graph.replay()
    del graph
    torch.npu.from_dlpack(np.ones(1))
    assert alive() is not None
    torch.npu.synchronize()
    assert alive() is None and total.item() == 1000


def test_empty_and_0_d_tensors_are_shared() -> None:
    for tensor in (torch.empty(0, 3), torch.tensor(2.5)):
        assert_equal(torch.npu.from_dlpack(tensor), tensor)
        assert torch.equal(torch.from_dlpack(torch.npu.as_native(tensor.to("npu"))), tensor)


def test_what_cannot_be_shared_says_why() -> None:
    x = torch.ones(2, device="npu")
    with pytest.raises(BufferError, match="read-only"):
        torch.npu.from_dlpack(np.frombuffer(bytes(8), np.float32))
    with pytest.raises(BufferError, match="import tensors with the negative bit"):
        torch.npu.from_dlpack(torch.tensor([1 + 2j]).conj().imag)
    with pytest.raises(BufferError, match="negative strides"):
        torch.npu.from_dlpack(np.ones(3)[::-1])
    with pytest.raises(BufferError, match="not aligned to its elements of 4 bytes"):
        torch.npu.from_dlpack(np.zeros(9, np.uint8)[1:].view(np.float32))
    with pytest.raises(BufferError, match=r"device \(12, 0\), but npu:0 is \(1, 0\)"):
        torch.npu.from_dlpack(x.__dlpack__())
    torch.npu.from_dlpack(capsule := torch.ones(1).__dlpack__())
    with pytest.raises(BufferError, match="it has been used"):
        torch.npu.from_dlpack(capsule)
    with pytest.raises(TypeError, match="on npu already"):
        torch.npu.from_dlpack(x)
    with pytest.raises(TypeError, match="not list"):
        torch.npu.from_dlpack([1])
    with pytest.raises(TypeError, match="not one on cpu"):
        torch.npu.as_native(x.cpu())
    with pytest.raises(BufferError, match="require gradient"):
        torch.from_dlpack(torch.npu.as_native(x.requires_grad_()))


def test_a_driver_without_native_handles_says_so() -> None:
    code = """
        try:
            torch.npu.as_native(torch.zeros(1, device="npu"))
        except NotImplementedError as error:
            print(error)
    """
    assert "cannot share memory with other software" in output_of(code, **altered_driver("no-extensions"))
