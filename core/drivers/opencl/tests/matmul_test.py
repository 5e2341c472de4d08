"""Products that take CLBlast's indirect kernel, most of them whole tiles of it."""

import ctypes

import _npukit_opencl
import pytest
import torch

import npukit
from core.tests.support import check

SIZE = 128
CLOSE = {"rtol": 1e-3, "atol": 1e-3}
CL_DEVICE_TYPE_ALL = ctypes.c_uint64(0xFFFFFFFF)


def handles(get, *arguments):
    found, count = (ctypes.c_void_p * 64)(), ctypes.c_uint(0)
    get(*arguments, len(found), found, ctypes.byref(count))
    return [ctypes.c_void_p(handle) for handle in found[: count.value]]


def tune(kernel, bits, parameters):
    """Replaces CLBlast's tuning of a kernel on every device."""
    opencl = ctypes.CDLL("libOpenCL.so.1")
    clblast = ctypes.CDLL(str(_npukit_opencl.LIBRARY.with_name("libnpukit_clblast.so")))
    names = (ctypes.c_char_p * len(parameters))(*(name.encode() for name in parameters))
    values = (ctypes.c_size_t * len(parameters))(*parameters.values())
    for platform in handles(opencl.clGetPlatformIDs):
        for device in handles(opencl.clGetDeviceIDs, platform, CL_DEVICE_TYPE_ALL):
            count = ctypes.c_size_t(len(parameters))
            assert clblast.CLBlastOverrideParameters(device, kernel.encode(), bits, count, names, values) == 0


@pytest.fixture(autouse=True, scope="module")
def indirect_from_size():
    """Where the indirect kernel takes over depends on the device: from 128 to 1,984."""
    for bits in (32, 64):
        tune("GemmRoutine", bits, {"XGEMM_MIN_INDIRECT_SIZE": SIZE})


def test_product_of_two_large_matrices():
    check(torch.mm, torch.randn(1024, 1024), torch.randn(1024, 1024), **CLOSE)
    assert "matmul" in npukit.launch_counts()


def test_gradients_of_a_linear_layer():
    x, weight = torch.randn(2, SIZE, SIZE)
    inputs = [tensor.clone().requires_grad_() for tensor in (x, weight, torch.randn(SIZE))]
    check(torch.nn.functional.linear, *inputs, **CLOSE)


@pytest.mark.parametrize("batch_step", [0, 1, 2])
def test_batches_at_an_offset(batch_step):
    both = torch.randn(2, 4, SIZE, SIZE)
    a, b = (both.as_strided((2, SIZE, SIZE), (batch_step * SIZE**2, SIZE, 1), at) for at in (1, 4 * SIZE**2))
    check(lambda a, b: (a @ b, a.mT @ b.mT), a, b, **CLOSE)


def test_the_copies_of_clblast_count_as_allocated():
    a = torch.ones(SIZE + 1, SIZE + 1, device="npu")
    out = torch.empty_like(a)
    torch.npu.reset_peak_memory_stats()
    torch.mm(a, a, out=out)
    assert out.cpu().unique().tolist() == [SIZE + 1]
    assert torch.npu.max_memory_allocated() - torch.npu.memory_allocated() >= 3 * a.nbytes


def test_a_tuning_whose_tiles_are_not_square():
    names = "GEMMK KREG KWG KWI MDIMA MDIMC MWG NDIMB NDIMC NWG SA SB STRM STRN VWM VWN"
    for_turing_gpus = 1, 2, 1, 1, 16, 16, 32, 8, 8, 16, 0, 0, 0, 0, 2, 1
    tune("Xgemm", 64, dict(zip(names.split(), for_turing_gpus, strict=True)))
    check(torch.mm, *torch.randn(2, SIZE + 1, SIZE + 1, dtype=torch.float64))
