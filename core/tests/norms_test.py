"""Layer norm with its two variants, and batch norm."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import npukit
from core.tests.support import assert_close, check, output_of, to_npu

pytestmark = pytest.mark.usefixtures("seeded")


@pytest.fixture(autouse=True)
def _default_variant_afterwards():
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


def test_batch_norm_backward_in_channels_last():
    """Catches backward kernels that read channels_last memory as if it were contiguous."""
    x = torch.randn(3, 5, 4, 6).contiguous(memory_format=torch.channels_last)
    scale, upstream = torch.randn(5), torch.randn(3, 5, 4, 6)

    def gradients(device, grad_format):
        leaves = [t.to(device, copy=True).requires_grad_() for t in (x, scale, torch.zeros(5))]
        out = F.batch_norm(leaves[0], None, None, leaves[1], leaves[2], training=True)
        return torch.autograd.grad(out, leaves, upstream.to(device).contiguous(memory_format=grad_format))

    for grad_format in (torch.contiguous_format, torch.channels_last):
        for actual, expected in zip(gradients("npu", grad_format), gradients("cpu", grad_format), strict=True):
            assert_close(actual, expected)


def test_batch_norm_running_statistics():
    """Catches running statistics that are not updated, or not used in eval mode."""
    x = torch.randn(6, 3) * 2 + 5
    norm = nn.BatchNorm1d(3, momentum=0.5).to("npu")
    norm(to_npu(x))
    mean, var = x.mean(0) / 2, (1 + x.var(0)) / 2
    assert_close(norm.running_mean, mean)
    assert_close(norm.running_var, var)
    assert_close(norm.eval()(to_npu(x)), (x - mean) / (var + norm.eps).sqrt())
    assert_close(norm.running_mean, mean)
