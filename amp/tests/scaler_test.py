"""Gradient scalers, and their two kernels."""

import math
import pickle
from unittest import mock

import pytest
import torch
from torch import nn

import npukit
from core.tests.support import check, output_of

SCALERS = {"torch's": lambda **options: torch.amp.GradScaler("npu", **options), "ours": torch.npu.amp.GradScaler}


def step(scaler, optimizers, slope, clip=None):
    weights = [optimizer.param_groups[0]["params"][0] for optimizer in optimizers]
    slopes = torch.tensor(slope).to(weights[0].device).expand(len(weights))
    scaler.scale(sum((weight * slope).sum() for weight, slope in zip(weights, slopes, strict=True))).backward()
    for weight, optimizer in zip(weights, optimizers, strict=True):
        if clip:
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_([weight], clip)
        scaler.step(optimizer)
        optimizer.zero_grad()
    scaler.update()


def descent(device="npu", kind=torch.optim.SGD, **options):
    return kind([nn.Parameter(torch.ones(4, device=device))], lr=0.25, **options)


def weights_of(*optimizers):
    return [optimizer.param_groups[0]["params"][0].detach().cpu().clone() for optimizer in optimizers]


@pytest.mark.parametrize("clip", [None, 0.5])
@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW])
@pytest.mark.parametrize("whose", SCALERS)
def test_two_optimizers_follow_the_cpu(whose, kind, fused, clip):
    def train(scaler, device):
        optimizers = [descent(device, kind, fused=fused) for _ in range(2)]
        for slope in (1.0, [math.inf, 2.0], 3.0, -1.0, 0.5, [1.0, math.nan], 2.0):
            step(scaler, optimizers, slope, clip)
            yield scaler.get_scale(), weights_of(*optimizers)

    options = {"init_scale": 1024.0, "growth_interval": 2}
    ours = list(train(SCALERS[whose](**options), "npu"))
    torch.testing.assert_close(ours, list(train(torch.amp.GradScaler("cpu", **options), "cpu")))
    assert [scale for scale, _ in ours] == [1024, 512, 512, 1024, 1024, 512, 512]
    assert torch.equal(ours[1][1][0], ours[0][1][0]) and not torch.equal(ours[1][1][1], ours[0][1][1])


@pytest.mark.parametrize("clip", [None, 0.5])
@pytest.mark.parametrize("whose", SCALERS)
def test_a_fused_step_never_waits_for_the_device(whose, clip):
    scaler, optimizer = SCALERS[whose](), descent(kind=torch.optim.AdamW, fused=True)
    step(scaler, [optimizer], 1.0, clip)
    torch.npu._sleep(10**9)
    (awake := torch.npu.Event()).record()
    step(scaler, [optimizer], 1.0, clip)
    assert not awake.query()


@pytest.mark.parametrize("fused", [False, True])
def test_a_fixed_scale_skips_nothing(fused):
    scaler, optimizer = torch.npu.amp.GradScaler(8.0, growth_interval=1, dynamic=False), descent(fused=fused)
    step(scaler, [optimizer], 2.0)
    assert weights_of(optimizer)[0].tolist() == [0.5] * 4
    step(scaler, [optimizer], math.inf)
    assert weights_of(optimizer)[0].tolist() == [-math.inf] * 4 and scaler.get_scale() == 8


@pytest.mark.parametrize("name", ["_unscale_grads_", "_maybe_opt_step"])
def test_torch_calls_the_private_methods_that_we_override(name):
    scaler = torch.npu.amp.GradScaler(dynamic=False)
    with mock.patch.object(scaler, name, wraps=getattr(scaler, name)) as method:
        step(scaler, [descent()], 2.0)
    method.assert_called_once()


def test_state_is_kept():
    scaler, other = torch.npu.amp.GradScaler(4.0, growth_interval=5), torch.npu.amp.GradScaler(dynamic=False)
    step(scaler, [descent()], 1.0)
    state = {"scale": 4.0, "growth_factor": 2.0, "backoff_factor": 0.5, "growth_interval": 5, "_growth_tracker": 1}
    other.load_state_dict(state)
    assert other.state_dict() == state | {"dynamic": False}
    other.load_state_dict(scaler.state_dict())
    assert other.state_dict() == pickle.loads(pickle.dumps(scaler)).state_dict() == state | {"dynamic": True}
    assert torch.npu.amp.GradScaler(enabled=False).state_dict() == {}


@pytest.mark.parametrize("bad", [1.0, math.inf, -math.inf, math.nan])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("where", range(4))
def test_unscaling_finds_the_last_element_of_any_gradient(where, dtype, bad):
    grads = [torch.ones(shape, dtype=dtype) for shape in [(3,), (70, 9), (1030, 1021), (8, 8)]]
    grads[3] = grads[3][:, ::2]
    grads[where][(-1,) * grads[where].dim()] = bad
    check(torch._amp_foreach_non_finite_check_and_unscale_, grads, torch.zeros(1), torch.tensor(0.25))
    assert npukit.launch_counts() == {"_amp_foreach_non_finite_check_and_unscale": 3}


def test_the_scale_never_grows_to_infinity():
    scale, count = torch.tensor(3e38, device="npu"), torch.zeros((), dtype=torch.int32, device="npu")
    torch._amp_update_scale_(scale, count, torch.zeros((), device="npu"), 2.0, 0.5, 1)
    assert (scale.item(), count.item()) == (pytest.approx(3e38), 0)


def test_a_flag_of_the_wrong_kind_is_refused():
    one = torch.ones(1, device="npu")
    with pytest.raises(RuntimeError, match="found_inf must be a 1-element tensor"):
        torch._amp_foreach_non_finite_check_and_unscale_([one], one.repeat(2), one)


@pytest.mark.parametrize("profile", ['without_dtypes = ["float64"]', 'without_kernels = ["programs"]'])
def test_a_lesser_device_scales_too(profile, tmp_path):
    (path := tmp_path / "chip.toml").write_text(profile)
    code = """
        weight, scaler = torch.ones(2, device="npu", requires_grad=True), torch.npu.amp.GradScaler(64.0)
        for slope in (float("inf"), 2.0):
            weight.grad = None
            scaler.scale((weight * slope).sum()).backward()
            scaler.step(torch.optim.SGD([weight], lr=0.25))
            scaler.update()
        print(weight.tolist(), scaler.get_scale())
    """
    assert output_of(code, NPUKIT_PROFILE=path) == "[0.5, 0.5] 32.0"
