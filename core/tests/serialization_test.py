"""Saving, loading, pickling and printing tensors and modules."""

import copy
import io
import pickle

import pytest
import safetensors.torch
import torch

import npukit  # noqa: F401
from core.tests.support import run_python

pytestmark = pytest.mark.usefixtures("seeded", "device_works_afterwards")


@pytest.mark.parametrize("options", [{}, {"mmap": True}, {"weights_only": False}])
@pytest.mark.parametrize(("origin", "target"), [("npu", None), ("npu", "cpu"), ("cpu", "npu")])
def test_save_and_load_keep_views(origin, target, options, tmp_path):
    whole = torch.arange(24.0, device=origin).view(4, 6)
    torch.save({"whole": whole, "view": whole[1:, 2::2].t()}, tmp_path / "saved.pt")
    loaded = torch.load(tmp_path / "saved.pt", map_location=target, **options)
    loaded["whole"].neg_()
    assert loaded["view"].device.type == (target or origin)
    assert loaded["view"].tolist() == (-whole[1:, 2::2].t()).tolist()


def test_a_checkpoint_opens_without_npukit(tmp_path):
    torch.save({"x": torch.arange(3, device="npu")}, tmp_path / "saved.pt")
    code = "import sys; sys.modules['npukit'] = None; import torch; print(torch.load(sys.argv[1], map_location='cpu'))"
    assert run_python("-c", code, tmp_path / "saved.pt").stdout == "{'x': tensor([0, 1, 2])}\n"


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


def test_other_ways_to_copy_and_show_a_tensor(tmp_path):
    x = torch.tensor([[1.5, -2], [3, 4]], device="npu")
    safetensors.torch.save_file({"x": x}, tmp_path / "x.safetensors")
    torch.save(x, legacy := io.BytesIO(), _use_new_zipfile_serialization=False)
    loaded = torch.load(io.BytesIO(legacy.getvalue()), weights_only=False)  # Newer releases require that.
    copies = [pickle.loads(pickle.dumps(x)), copy.deepcopy(x), loaded]
    for other in [*copies, safetensors.torch.load_file(tmp_path / "x.safetensors", device="npu:0")["x"]]:
        assert torch.equal(other, x) and other.data_ptr() != x.data_ptr()
    assert repr(x[0]) == "tensor([ 1.5000, -2.0000], device='npu:0')"
    torch.from_dlpack(x[1:].t()).zero_()
    assert x.tolist() == [[1.5, -2], [0, 0]]
    assert x.cpu().__dlpack_device__() == (torch.utils.dlpack.DLDeviceType.kDLCPU, 0)
