"""Faults that users of other PyTorch backends have reported. Each test is one example of a kind of fault."""

import copy
import ctypes
import gc
import math
import os
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import npukit  # noqa: F401

DEVICE = "npu"

NAN = math.nan


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def dev(tensor):
    """A copy on the device. Dense strides are kept."""
    return tensor.detach().to(DEVICE, copy=True)


def close(actual, expected, tol=1e-4):
    """The result is on the device, and has the expected shape, dtype and values."""
    assert actual.device.type == DEVICE
    torch.testing.assert_close(actual.detach().cpu(), expected.detach(), rtol=tol, atol=tol, equal_nan=True)


def exact(actual, expected):
    close(actual, expected, tol=0)


def resident_mib():
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)  # or heap that earlier tests freed would hide growth
    with open("/proc/self/statm") as statm:
        return int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


# Layouts and copies


def test_adam_updates_a_transposed_parameter():
    """In-place optimizer ops that lose their writes to a non-contiguous tensor."""
    start, grads = torch.randn(13, 7).t(), torch.randn(3, 7, 13)

    def train(device, foreach):
        weight = nn.Parameter(start.to(device, copy=True))
        assert not weight.is_contiguous()
        optimizer = torch.optim.Adam([weight], lr=0.1, foreach=foreach)
        for grad in grads:
            optimizer.zero_grad()
            (weight * grad.to(device)).sum().backward()
            optimizer.step()
        return weight

    for foreach in (False, True):
        close(train(DEVICE, foreach), train("cpu", False))


def test_non_blocking_upload_outlives_its_source():
    """A queued copy that reads host memory after its tensor was freed."""
    busy = torch.ones(512, 512, device=DEVICE)
    uploads = []
    for step in range(40):
        torch.mm(busy, busy)  # keeps the stream behind the host
        host = torch.full((3000,), float(step))
        uploads.append(host.to(DEVICE, non_blocking=True, copy=True))
        del host
        torch.full((3000,), -1.0)  # likely to take over the freed block
    exact(torch.stack(uploads), torch.arange(40.0)[:, None].expand(40, 3000))


def test_cpu_scalar_taken_from_the_middle_of_a_tensor():
    """A 0-dim CPU operand read without its storage offset, or refused."""
    schedule = torch.tensor([100.0, 2.0, -4.0])
    x = dev(torch.tensor([1.0, 8.0]))
    exact(x * schedule[1], torch.tensor([2.0, 16.0]))
    exact(schedule[2] - x, torch.tensor([-5.0, -12.0]))
    exact(torch.fmax(x, schedule[1]), torch.tensor([2.0, 8.0]))
    exact(x.div_(schedule[2]), torch.tensor([-0.25, -2.0]))


def test_batch_norm_backward_in_channels_last():
    """Backward kernels that read channels_last memory as if it were contiguous."""
    x = torch.randn(3, 5, 4, 6).contiguous(memory_format=torch.channels_last)
    scale, upstream = torch.randn(5), torch.randn(3, 5, 4, 6)

    def gradients(device, grad_format):
        leaves = [t.to(device, copy=True).requires_grad_() for t in (x, scale, torch.zeros(5))]
        out = F.batch_norm(leaves[0], None, None, leaves[1], leaves[2], training=True)
        return torch.autograd.grad(out, leaves, upstream.to(device).contiguous(memory_format=grad_format))

    for grad_format in (torch.contiguous_format, torch.channels_last):
        for actual, expected in zip(gradients(DEVICE, grad_format), gradients("cpu", grad_format), strict=True):
            close(actual, expected)


def test_tensors_with_no_elements():
    """Empty tensors that crash a kernel, or leave its non-empty result unwritten."""
    layer = nn.Linear(4, 3).to(DEVICE)
    out = layer(torch.empty(0, 4, device=DEVICE)).relu()
    exact(out, torch.empty(0, 3))
    out.sum().backward()
    exact(layer.weight.grad, torch.zeros(3, 4))
    exact(layer.bias.grad, torch.zeros(3))
    exact(out.prod(0), torch.ones(3))
    left, right = torch.empty(2, 3, 0, device=DEVICE), torch.empty(2, 0, 5, device=DEVICE)
    exact(torch.baddbmm(torch.ones(2, 3, 5, device=DEVICE), left, right, beta=2), torch.full((2, 3, 5), 2.0))


# Numbers


def test_integer_division_of_large_and_negative_values():
    """Integer division and remainder computed in floating point, or rounded towards zero."""
    values = [sign * size for size in (7, 2**24 + 3, 2**31 + 5, 2**53 + 1, 2**62 + 9) for sign in (1, -1)]
    x = dev(torch.tensor(values))
    for divisor in (3, -13):
        for operand in (divisor, torch.full_like(x, divisor)):
            assert (x % operand).tolist() == [value % divisor for value in values]
            assert (x // operand).tolist() == [value // divisor for value in values]


def test_nan_wins_max_and_argmax():
    """Reductions that skip NaN."""
    x = torch.randn(3, 1001)
    x[0, 0] = x[1, 517] = x[2, 1000] = NAN
    x, positions = dev(x), torch.tensor([0, 517, 1000])
    for values in (x.amax(1), x.amin(1), x.max(1).values, torch.stack([row.max() for row in x])):
        exact(values, torch.full((3,), NAN))
    for indices in (x.argmax(1), x.argmin(1), x.min(1).indices, x.t().contiguous().argmax(0)):
        exact(indices, positions)


def test_float_times_bool_stays_float():
    """Type promotion that follows the bool operand."""
    mask = dev(torch.tensor([True, False, True]))
    x, expected = dev(torch.tensor([-1e30, 2.5, 0.25])), torch.tensor([-1e30, 0.0, 0.25])
    exact(x * mask, expected)
    exact(mask * x, expected)
    x *= mask
    exact(x, expected)


def test_half_precision_reductions_accumulate_in_float32():
    """Sums kept in half precision, which stop growing or overflow."""
    for dtype in (torch.bfloat16, torch.float16):
        x = torch.full((32768, 3), 1.0, dtype=dtype, device=DEVICE)
        for data, dim in [(x, 0), (x.t().contiguous(), 1)]:
            exact(data.sum(dim), torch.full((3,), 32768.0, dtype=dtype))
            exact((data * 64).mean(dim), torch.full((3,), 64.0, dtype=dtype))
        exact(x[:8192, 0].softmax(0), torch.full((8192,), 2.0**-13, dtype=dtype))


def test_activations_saturate_on_large_inputs():
    """Formulas whose inner exponential overflows to give NaN."""
    x = torch.tensor([-3000.0, -95.0, -12.0, 12.0, 47.0, 95.0, 3000.0]).repeat(5)
    for dtype, tol in [(torch.float32, 1e-4), (torch.bfloat16, 1e-2)]:
        for activation in (nn.GELU(approximate="tanh"), torch.tanh, F.softplus, F.mish, F.silu, F.logsigmoid):
            close(activation(dev(x.to(dtype))), activation(x.to(dtype)), tol)


def test_attention_row_with_every_key_masked():
    """Attention that gives NaN, not zeros, for a query that may see nothing."""
    qkv = torch.randn(3, 2, 2, 6, 16)
    mask = torch.ones(6, 6, dtype=torch.bool).tril()
    mask[:, :2] = False  # left padding: queries 0 and 1 see no key

    def attend(device):
        leaf = qkv.to(device, copy=True).requires_grad_()
        out = F.scaled_dot_product_attention(*leaf, attn_mask=mask.to(device))
        return out, torch.autograd.grad(out.sum(), leaf)[0]

    (out, grad), (expected_out, expected_grad) = attend(DEVICE), attend("cpu")
    exact(out[:, :, :2], torch.zeros(2, 2, 2, 16))
    assert grad.isfinite().all()
    close(out, expected_out)
    close(grad, expected_grad)


# Indexing


def test_index_put_accumulates_duplicate_indices():
    """Scattered additions to one place that overwrite each other."""
    slots = torch.randint(0, 5, (50_000,))
    expected = 1 + torch.bincount(slots, minlength=6).float()[:, None] * torch.tensor([1.0, 2.0])

    table = torch.ones(6, 2, device=DEVICE)
    table.index_put_((dev(slots),), dev(torch.tensor([1.0, 2.0]).repeat(50_000, 1)), accumulate=True)
    exact(table, expected)


def test_embedding_index_out_of_range_raises():
    """An index out of range that quietly gives zeros."""
    table = torch.randn(5, 4)
    for bad in (5, -1):
        with pytest.raises((IndexError, RuntimeError), match=r"index -?\d is out of range"):
            F.embedding(dev(torch.tensor([1, bad])), dev(table)).cpu()
    exact(F.embedding(dev(torch.tensor([4, 0])), dev(table)), table[[4, 0]])


# Randomness


def test_generator_resumes_from_saved_state():
    """A saved generator state that holds the seed but not the position."""
    first, second = torch.Generator(DEVICE).manual_seed(11), torch.Generator(DEVICE)
    opening = torch.rand(37, device=DEVICE, generator=first)
    second.set_state(first.get_state())
    following = torch.rand(37, device=DEVICE, generator=first)
    assert not torch.equal(following, opening)
    exact(torch.rand(37, device=DEVICE, generator=second), following.cpu())
    exact(torch.rand(37, device=DEVICE, generator=second.manual_seed(11)), opening.cpu())


def test_multinomial_never_picks_zero_probability():
    """Sampling that picks an impossible entry when a random draw is exactly zero."""
    weights = torch.zeros(64, 65536, device=DEVICE)
    weights[:, 123] = weights[:, 40_000] = 0.5
    # A 24-bit uniform is zero once in 17 million draws, so this takes 134 million.
    picks = torch.cat([torch.multinomial(weights, 1) for _ in range(32)])
    assert set(picks.flatten().tolist()) == {123, 40_000}


# Training


def test_batch_norm_running_statistics():
    """Running statistics that are not updated, or not used in eval mode."""
    x = torch.randn(6, 3) * 2 + 5
    norm = nn.BatchNorm1d(3, momentum=0.5).to(DEVICE)
    norm(dev(x))
    mean, var = x.mean(0) / 2, (1 + x.var(0)) / 2
    close(norm.running_mean, mean)
    close(norm.running_var, var)
    close(norm.eval()(dev(x)), (x - mean) / (var + norm.eps).sqrt())
    close(norm.running_mean, mean)


def test_stacked_bidirectional_lstm_and_its_gradients():
    """Recurrent layers that mix up directions, layers or batch_first."""
    model = nn.LSTM(3, 5, num_layers=2, bidirectional=True, batch_first=True)
    inputs = torch.randn(2, 7, 3), torch.randn(4, 2, 5), torch.randn(4, 2, 5)

    def run(device):
        lstm = copy.deepcopy(model).to(device)
        x, h, c = leaves = [t.to(device, copy=True).requires_grad_() for t in inputs]
        out, (last_h, last_c) = lstm(x, (h, c))
        loss = out.square().sum() + last_h[1].sum() + last_c[2].sum()
        return out, last_h, last_c, *torch.autograd.grad(loss, [*leaves, *lstm.parameters()])

    for actual, expected in zip(run(DEVICE), run("cpu"), strict=True):
        close(actual, expected)


# Loaders and memory


@pytest.mark.filterwarnings("ignore:.*pin_memory.*no accelerator", "ignore:.*multi-threaded.*fork")
def test_data_loader_with_workers_and_pinned_batches():
    """Pinned batches that fail or are not on the CPU, once the device is in use."""
    data = torch.arange(96.0).reshape(24, 4)
    exact(dev(data) + 1, data + 1)  # the device is running before the workers fork
    batches = []
    for (batch,) in DataLoader(TensorDataset(data), batch_size=5, num_workers=2, pin_memory=True, timeout=120):
        assert batch.device.type == "cpu"
        assert batch.is_pinned()
        batches.append(batch.to(DEVICE, non_blocking=True))
    exact(torch.cat(batches), data)


def test_memory_is_bounded_when_shapes_keep_changing():
    """A cache with an entry for every shape ever seen."""
    shapes = [(rows, inner) for rows in range(1, 71) for inner in range(1, 51)]
    random.Random(0).shuffle(shapes)

    def run(some_shapes):
        for rows, inner in some_shapes:
            out = F.linear(torch.ones(rows, inner, device=DEVICE), torch.ones(8, inner, device=DEVICE))
            assert out.relu().sum().item() == rows * inner * 8
        return resident_mib()

    warm = run(shapes[:1500])  # enough to fill a bounded cache
    assert run(shapes[1500:]) - warm < 40
