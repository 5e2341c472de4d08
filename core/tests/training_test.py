"""What training needs around the operators."""

import copy
import io
import pickle
import warnings

import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

import npukit
from _npukit import runtime
from core.tests.support import PROFILE, check, output_of, run_python


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)
    yield
    torch.npu.use_compatible_impl(False)


@pytest.mark.parametrize("compatible", [False, True])
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((64, 10), torch.float32), ((256, 2048, 7, 7), torch.float32), ((10, 128), torch.half), ((46, 16), torch.half)],
)
def test_layer_norm_variants(shape, dtype, compatible):
    torch.npu.use_compatible_impl(is_enable=compatible)
    assert torch.npu.are_compatible_impl_enabled() is compatible
    x = torch.empty(shape).uniform_(1, 100).to(dtype)
    for affine in ([], [torch.randn(shape[1:]).to(dtype) for _ in range(2)]):
        check(lambda x, *affine: F.layer_norm(x, shape[1:], *affine), x, *affine)
        assert npukit.launch_counts() == {"layer_norm.compatible" if compatible else "layer_norm": 1}


def test_layer_norm_gives_the_usual_message():
    with pytest.raises(RuntimeError, match=r"Given normalized_shape=\[5\], expected input with shape \[\*, 5\]"):
        F.layer_norm(torch.ones(2, 4, device="npu"), (5,))


@pytest.mark.parametrize(
    ("lacks", "used"),
    [
        (["layer_norm.compatible"], "layer_norm"),
        (["layer_norm"], "layer_norm.compatible"),
        (["*"], "native_layer_norm"),
    ],
)
def test_a_device_that_lacks_a_variant_uses_the_other(lacks, used, tmp_path):
    (profile := tmp_path / "chip.toml").write_text(f"without_kernels = {lacks}")
    code = """
        for flag in (False, True):
            torch.npu.use_compatible_impl(flag)
            torch.layer_norm(torch.randn(3, 4).to("npu"), [4])
        print(npukit.launch_counts())
    """
    assert output_of(code, NPUKIT_PROFILE=profile) == str({used: 2})


def test_fork_rng_and_checkpointing_restore_the_generator():
    with torch.random.fork_rng(device_type="npu"):
        inside = torch.rand(5, device="npu")
    assert torch.equal(inside, torch.rand(5, device="npu"))
    for reentrant in (False, True):
        x = torch.ones(2000, device="npu", requires_grad=True)
        out = checkpoint(lambda t: F.dropout(t, 0.5) * t, x, use_reentrant=reentrant)
        out.sum().backward()
        assert 800 < out.count_nonzero() < 1200 and torch.equal(x.grad, 2 * out)


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU])
def test_recurrent_layers(layer):
    model = layer(3, 5, num_layers=2, bidirectional=True, batch_first=True)
    state = {name: value.detach().requires_grad_() for name, value in model.named_parameters()}
    x = torch.randn(2, 7, 3, requires_grad=True)
    check(lambda state, x: torch.func.functional_call(copy.deepcopy(model).to(x.device), state, x), state, x)


def test_a_transformer_encoder_in_inference_stays_on_the_device():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 24, batch_first=True), 2).eval()
    padding = torch.arange(5) >= torch.tensor([[5], [3]])
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        check(lambda x, pad: model.to(x.device)(x, src_key_padding_mask=pad)[~pad], torch.randn(2, 5, 16), padding)


def test_a_fused_optimizer_skips_the_step_that_overflowed():
    weight = nn.Parameter(torch.ones(3, device="npu"))
    optimizer = torch.optim.Adam([weight], lr=0.25, fused=True)
    for overflowed, expected in [(1.0, 1.0), (0.0, 0.75)]:
        weight.grad = torch.full_like(weight, 2048)
        optimizer.grad_scale = torch.tensor(1024.0, device="npu")
        optimizer.found_inf = torch.tensor(overflowed, device="npu")
        optimizer.step()
        assert weight.tolist() == pytest.approx([expected] * 3)
    assert optimizer.state[weight]["exp_avg"].tolist() == pytest.approx([0.2] * 3)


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


def test_other_ways_to_copy_and_show_a_tensor(tmp_path):
    x = torch.tensor([[1.5, -2], [3, 4]], device="npu")
    safetensors.torch.save_file({"x": x}, tmp_path / "x.safetensors")
    torch.save(x, legacy := io.BytesIO(), _use_new_zipfile_serialization=False)
    copies = [pickle.loads(pickle.dumps(x)), copy.deepcopy(x), torch.load(io.BytesIO(legacy.getvalue()))]
    for other in [*copies, safetensors.torch.load_file(tmp_path / "x.safetensors", device="npu:0")["x"]]:
        assert torch.equal(other, x) and other.data_ptr() != x.data_ptr()
    assert repr(x[0]) == "tensor([ 1.5000, -2.0000], device='npu:0')"
    torch.from_dlpack(x[1:].t()).zero_()
    assert x.tolist() == [[1.5, -2], [0, 0]]
    assert x.cpu().__dlpack_device__() == (torch.utils.dlpack.DLDeviceType.kDLCPU, 0)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_data_loader_with_workers_pins_its_batches():
    data = torch.arange(96.0).view(24, 4)
    torch.npu.init()
    batches = [batch for (batch,) in DataLoader(TensorDataset(data), 5, num_workers=2, pin_memory=True, timeout=120)]
    assert all(batch.is_pinned() for batch in batches)
    assert torch.equal(torch.cat([batch.to("npu", non_blocking=True) for batch in batches]).cpu(), data)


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


def test_memory_and_caches_stay_flat_while_shapes_change():
    model = nn.Sequential(nn.Linear(32, 96), nn.LayerNorm(96), nn.GELU(), nn.Linear(96, 8)).to("npu")
    optimizer = torch.optim.AdamW(model.parameters())

    def steps(count):
        for rows in torch.randint(1, 3000, (count,)).tolist():
            optimizer.zero_grad()
            model(torch.randn(rows, 32, device="npu")).square().mean().backward()
            optimizer.step()
        return torch.npu.memory_reserved(), runtime.cached_programs(0), runtime.cached_plans(0)

    assert steps(400) == steps(1000)
