"""Regions of autocast, and autograd functions in them."""

from collections import OrderedDict, namedtuple
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from torch import nn
from torch._C import DispatchKey
from torch._higher_order_ops.out_dtype import out_dtype
from torch._ops import HigherOrderOperator
from torch.utils.checkpoint import checkpoint

import npukit
from core.tests.support import output_of
from npukit.amp import _registration, _version

HALVES = [torch.float16, torch.bfloat16]


def ones(dtype=torch.float32, **options):
    return torch.ones(4, 4, dtype=dtype, device="npu", **options)


def product_dtype():
    return (ones() @ ones()).dtype


def test_regions_nest():
    with torch.autocast("npu"):
        assert product_dtype() == torch.npu.get_autocast_dtype() == torch.float16
        with torch.npu.amp.autocast(dtype=torch.bfloat16):
            assert product_dtype() == torch.bfloat16
            with torch.npu.amp.autocast(enabled=False):
                assert product_dtype() == torch.float32 and not torch.npu.is_autocast_enabled()
        assert product_dtype() == torch.float16
        assert (torch.ones(2, 2) @ torch.ones(2, 2)).dtype == torch.float32
    assert product_dtype() == torch.float32
    assert torch.npu.amp.autocast()(product_dtype)() == torch.float16


def test_the_state_can_be_set_without_a_region():
    with torch.autocast("npu", enabled=False):  # It restores the state.
        torch.npu.set_autocast_enabled(True)
        torch.npu.set_autocast_dtype(torch.bfloat16)
        assert torch.npu.is_autocast_enabled() and product_dtype() == torch.bfloat16


def test_each_thread_has_its_own_state():
    with torch.autocast("npu"), ThreadPoolExecutor(1) as pool:
        assert pool.submit(product_dtype).result() == torch.float32
        assert pool.submit(torch.autocast("npu", torch.bfloat16)(product_dtype)).result() == torch.bfloat16
        assert product_dtype() == torch.float16


@pytest.mark.parametrize(("cache_enabled", "casts"), [(True, 1), (False, 3)])
def test_a_weight_is_cast_once_in_a_region(cache_enabled, casts):
    weight, x = ones(requires_grad=True), ones(torch.float16)
    for _ in range(2):
        npukit.reset_counts()
        with torch.autocast("npu", cache_enabled=cache_enabled):
            total = sum(x @ weight for _ in range(3))
        assert npukit.launch_counts()["copy"] == casts
    total.sum().backward()
    assert torch.equal(weight.grad, 12 * ones())


class Doubling(HigherOrderOperator):
    def __call__(self, x):
        return super().__call__(x)


def test_higher_order_ops_pass_through_whenever_they_are_defined():
    later = Doubling("npukit_test_doubling")
    later.py_impl(DispatchKey.CompositeExplicitAutograd)(lambda x: x * 2)
    later.fallthrough(DispatchKey.AutogradPrivateUse1)
    x = ones()
    with torch.autocast("npu"):
        assert later(x).equal(x * 2)
        # Torch has defined this one before npukit loads.
        assert out_dtype(torch.ops.aten.mul.Tensor, torch.float64, x, x).dtype == torch.float64


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_recomputes_in_the_same_dtype(reentrant):
    dtypes, weight = [], ones(requires_grad=True)

    def block(left, right):
        dtypes.append((product := left @ right).dtype)
        return product.relu()

    with torch.autocast("npu", dtype=torch.bfloat16):
        out = checkpoint(block, ones(), weight, use_reentrant=reentrant)
    out.float().sum().backward()
    assert dtypes == [torch.bfloat16] * 2 and torch.equal(weight.grad, 4 * ones())


LAYERS = {
    "convolution": (lambda: nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.MaxPool2d(2)), (2, 3, 8, 8)),
    "transformer": (lambda: nn.TransformerEncoderLayer(16, 2, 24, dropout=0.0), (5, 2, 16)),
    "lstm": (lambda: nn.LSTM(6, 8, 2, bidirectional=True), (5, 2, 6)),
    "gru": (lambda: nn.GRU(6, 8, 2), (5, 2, 6)),
    "rnn": (lambda: nn.RNN(6, 8), (5, 2, 6)),
    "norms": (lambda: nn.Sequential(nn.Linear(6, 6), nn.GroupNorm(2, 4), nn.Linear(6, 6), nn.RMSNorm(6)), (3, 4, 6)),
    "instance norm": (
        lambda: nn.Sequential(nn.Conv1d(4, 4, 1), nn.InstanceNorm1d(4, affine=True), nn.PReLU()),
        (3, 4, 6),
    ),
}


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("name", LAYERS)
def test_layers_stay_near_float32(name, dtype):
    torch.manual_seed(0)
    build, shape = LAYERS[name]
    model, x = build().to("npu"), torch.randn(shape, device="npu")

    def run(enabled):
        with torch.autocast("npu", dtype, enabled):
            out = model(x)
        out = (out[0] if isinstance(out, tuple) else out).float()
        grads = torch.autograd.grad((out * out.detach().flip(0)).sum(), list(model.parameters()))
        return out, torch.cat([grad.flatten() for grad in grads])

    for actual, expected in zip(run(True), run(False), strict=True):
        assert 0 < (actual - expected).norm() < 16 * torch.finfo(dtype).eps * expected.norm()


DECORATORS = {
    "ours": (torch.npu.amp.custom_fwd, torch.npu.amp.custom_bwd),
    "torch's": (partial(torch.amp.custom_fwd, device_type="npu"), partial(torch.amp.custom_bwd, device_type="npu")),
}


@pytest.mark.parametrize("later", [None, *HALVES])
@pytest.mark.parametrize("cast_inputs", [None, torch.float32])
@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("whose", DECORATORS)
def test_backward_runs_as_forward_did(whose, dtype, cast_inputs, later):
    (custom_fwd, custom_bwd), seen = DECORATORS[whose], []

    class Square(torch.autograd.Function):
        @staticmethod
        @custom_fwd(cast_inputs=cast_inputs)
        def forward(ctx, x):
            seen.append((x.dtype, ctx._dtype, product_dtype()))
            return x @ x

        @staticmethod
        @custom_bwd
        def backward(ctx, grad):
            seen.append((torch.npu.get_autocast_dtype(), product_dtype()))
            return grad

    with torch.autocast("npu", dtype):
        out = Square.apply(ones(torch.float16, requires_grad=True))
    with torch.autocast("npu", later, enabled=bool(later)):
        out.sum().backward()
    assert seen == [(cast_inputs or torch.float16, dtype, cast_inputs or dtype), (dtype, cast_inputs or dtype)]


def test_cast_inputs_reaches_into_containers_and_leaves_the_rest():
    pair, half = namedtuple("pair", "first second"), ones(torch.float16)
    others = [half.cpu(), half.long(), half.double(), "text", {1, 2}, range(3), torch.Size([2]), [1], None]

    class Look(torch.autograd.Function):
        @staticmethod
        @torch.npu.amp.custom_fwd(cast_inputs=torch.float32)
        def forward(ctx, nested, rest):
            assert type(nested[0]) is pair and type(nested[1]) is OrderedDict
            assert all(new is old for new, old in zip(rest, others, strict=True))
            return nested[0].first + nested[1]["key"][0][0]

    nested = [pair(half, 1), OrderedDict(key=([half],))]
    assert Look.apply(nested, others).dtype == torch.float16
    with torch.autocast("npu"):
        assert Look.apply(nested, others).dtype == torch.float32
    assert nested[1]["key"][0][0] is half


def test_a_dtype_that_the_device_lacks(tmp_path):
    (profile := tmp_path / "chip.toml").write_text('without_dtypes = ["bfloat16"]')
    code = """
        import pytest
        x = torch.ones(2, 2, device="npu")
        with pytest.raises(RuntimeError, match="does not support bfloat16"):
            torch.npu.amp.autocast(dtype=torch.bfloat16)
        with pytest.warns(UserWarning, match="target dtype is not supported"), torch.autocast("npu", torch.bfloat16):
            print(torch.npu.is_bf16_supported(), (x @ x).dtype)
    """
    assert output_of(code, NPUKIT_PROFILE=profile) == "False torch.float32"


def test_the_submodules_import_and_nothing_starts():
    code = """
        from torch.npu.amp import GradScaler, autocast
        from torch.npu.amp.autocast_mode import custom_fwd
        from torch.npu.amp.common import amp_definitely_not_available
        with torch.autocast("npu"):
            print(torch.npu.amp is npukit.amp, torch.npu.is_initialized())
    """
    assert output_of(code) == "True False"


def test_another_version_of_core_is_named():
    code = """
        import pytest, _npukit.version
        _npukit.version.VERSION = "9.0.0"
        with pytest.warns(UserWarning, match="npukit-amp needs npukit-core>=.*9.0.0 is installed"):
            import npukit
        with pytest.raises(NotImplementedError, match="npukit-amp, which did not load"), torch.autocast("npu"):
            torch.ones(1, device="npu").exp()
    """
    assert output_of(code, imports="torch") == ""


def test_a_wheel_for_another_torch_is_refused(monkeypatch):
    monkeypatch.setattr(_version, "TORCH_VERSION", "2.0.1")
    with pytest.raises(ImportError, match=r"npukit-amp is built for torch 2\.0\.1, but .* is installed"):
        _registration.register()
