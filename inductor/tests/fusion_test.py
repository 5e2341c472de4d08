"""What fuses, and that it gives eager mode's results."""

import pytest
import torch
import torch.nn.functional as F

import npukit
from inductor.tests.support import check, fused, randn

WAYS = [{}, {"backend": "npu"}, {"backend": "inductor", "options": {"npu_backend": "dvm"}}]


def chain(x, y):
    return ((((x + y) * 2 - 1).abs().sqrt() + x).sigmoid() * y).tanh().neg()


def rms_norm(x, weight):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * weight


def builtin_rms_norm(x, weight):
    return F.rms_norm(x, weight.shape, weight).relu()


def softmax(x, mask):
    e = (x + mask - (x + mask).amax(-1, keepdim=True)).exp()
    return e / e.sum(-1, keepdim=True)


@pytest.mark.parametrize("way", WAYS, ids=str)
@pytest.mark.parametrize("function", [chain, rms_norm, softmax])
def test_one_launch(function, way):
    launches = check(function, randn(4, 33, 130), randn(130), **way)
    assert fused(launches) == sum(launches.values()) == 1


@pytest.mark.parametrize("function", [chain, rms_norm, builtin_rms_norm, softmax])
def test_the_backward_fuses_too(function):
    launches = check(function, randn(33, 130, grad=True), randn(130, grad=True), tolerance=1e-3)
    assert fused(launches) == sum(launches.values()) <= 4


def rotate(x):
    first, second = x.chunk(2, -1)
    return x * 2 + torch.cat((-second, first), -1)


FUSED = {
    "transposed": lambda x, i: x.transpose(0, 2) + x.permute(2, 1, 0).cos(),
    "reshaped after a transpose": lambda x, i: x.transpose(0, 1).reshape(4, -1) * 2,
    "sliced and flipped": lambda x, i: x[1:, ::2, 3:].flip(0, 2) + 1,
    "rotated": lambda x, i: rotate(x),
    "padded": lambda x, i: F.pad(x.exp(), (2, -1, 0, 3), value=5),
    "reflected": lambda x, i: F.pad(x, (2, 3), mode="reflect") + 1,
    "rolled": lambda x, i: x.roll(5, 2).relu(),
    "repeated": lambda x, i: x.repeat(2, 1, 3) - 1,
    "along an outer dimension": lambda x, i: (x * x).sum(1),
    "of everything": lambda x, i: x.abs().mean() + x.max(),
    "variance": lambda x, i: torch.var_mean(x + 100, (1, 2)),
    "layer norm": lambda x, i: F.layer_norm(x + x.sin(), (12,)),
    "argmax of a transpose": lambda x, i: x.transpose(0, 2).argmax(),
    "max with its place": lambda x, i: x.round().max(2),
    "any and all of no dimension": lambda x, i: ((x > 0).any(()), (x > 1).all(())),
    "any": lambda x, i: (x > 2).any(2),
    "gathered rows": lambda x, i: x[i - 3].sin(),
    "gathered elements": lambda x, i: x.gather(2, i.expand(6, 10, -1)) * 2,
    "embedded": lambda x, i: F.layer_norm(F.embedding(i, x[:, 0]), (12,)),
    "scattered": lambda x, i: x.scatter(2, i[:3].expand(6, 10, -1), 7.0),
    "scattered and added": lambda x, i: x.scatter_add(2, i.expand(6, 10, -1), x[..., :5].cos()),
    "put and added": lambda x, i: x.index_put((i,), x[:1].exp(), accumulate=True),
    "triangle": lambda x, i: x.tril(1) + torch.arange(12, device=x.device),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", FUSED)
def test_views_reductions_gathers_and_scatters(name, dynamic):
    x, index = randn(6, 10, 12, grad=not dynamic), torch.tensor([5, 0, 2, 2, 4], device="npu")
    launches = check(FUSED[name], x, index, dynamic=dynamic, tolerance=1e-4)
    # Autograd lays a gradient out as the graph expects it.
    whole = {"copy", "embedding_dense_backward", "layer_norm"}
    whole |= {"fill", "cat"} if dynamic and name in ("padded", "rolled") else set()  # They may be large.
    assert fused(launches) and all(kernel.startswith("fused_") for kernel in launches.keys() - whole)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64])
def test_integers_wrap_and_divide_as_in_eager_mode(dtype):
    def function(x, y):
        return (x * y * y + x) > 5, x // y, x % y, x.fmod(y), (x << 5) >> 3, (~x).float(), (-x).long() * 300

    x = torch.randint(-100, 100, (300,)).to("npu", dtype)
    check(function, x, x.flip(0) | 1)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_halves_are_rounded_at_outputs(dtype):
    def function(x):
        half = (x * 1.001).to(dtype)
        return half, half.float() * 3, (half * half).float()

    check(function, randn(1000), tolerance=0)


def test_a_new_shape_compiles_nothing():
    def pairwise(a, b):
        gaps = a[:, None] * 2 - b
        return gaps.sum(), gaps.abs().mean(1)

    compiled = torch.compile(pairwise, dynamic=True, fullgraph=True)
    for i, (rows, columns) in enumerate([(16, 128), (5, 3), (129, 67), (2, 4099)]):
        with torch.compiler.set_stance("fail_on_recompile" if i else "default"):
            check(pairwise, randn(rows).round(), randn(columns).round(), compiled=compiled)


def test_many_additions_to_one_place():
    slots = torch.randint(5, (50_000,), device="npu")
    amounts = torch.tensor([1.0, 2.0], device="npu").repeat(50_000, 1)
    for dtype in (torch.float32, torch.bfloat16):
        table = torch.ones(6, 2, device="npu", dtype=dtype)
        check(lambda t, a: t.index_put_((slots,), a, accumulate=True), table, amounts.to(dtype), tolerance=0)


def test_a_bad_index_is_an_error_and_the_device_goes_on():
    compiled, x = torch.compile(lambda x, i: x[i] + 1), randn(5, 4)
    with pytest.raises(IndexError, match=r"fused_.*index -6 is out of range.*size 5"):
        compiled(x, torch.tensor([1, -6], device="npu")).cpu()
    assert torch.equal(compiled(x, torch.tensor([1, -5], device="npu")), x[[1, 0]] + 1)


def test_an_assertion_keeps_its_text():
    message = "it's \"''' \\ \n %1, [b0]"

    @torch.compile(fullgraph=True)
    def function(x):
        torch._assert_async((x > 0).all(), message)
        return x + 1

    function(torch.ones(3, device="npu")).cpu()
    with pytest.raises(RuntimeError) as caught:
        function(torch.zeros(3, device="npu")).cpu()
    assert message in str(caught.value)


def test_random_numbers_fuse_and_follow_the_seed():
    @torch.compile
    def draw(x):
        return torch.rand_like(x) * 2, torch.randn_like(x) + 1, torch.randint_like(x, -3, 5), F.dropout(x, 0.25)

    x = torch.ones(100_000, device="npu")
    torch.manual_seed(1)
    npukit.reset_counts()
    uniform, normal, whole, dropped = first = draw(x)
    assert {name for name in npukit.launch_counts() if not name.startswith("fused_")} == {"random"}  # The seeds.
    assert 0 <= uniform.min() < uniform.max() < 2 and whole.unique().tolist() == list(range(-3, 5))
    moments = [uniform.mean(), uniform.var(), normal.mean(), normal.var(), whole.mean(), (dropped == 0).float().mean()]
    assert torch.stack(moments).tolist() == pytest.approx([1, 1 / 3, 1, 1, 0.5, 0.25], abs=0.03)
    assert torch.corrcoef(torch.stack(first).cpu()).triu(1).abs().max() < 0.02
    assert not torch.equal(draw(x)[0], uniform)
    torch.manual_seed(1)
    torch.testing.assert_close(draw(x), first, rtol=0, atol=0)


def test_a_concatenation_of_a_slice_of_a_concatenation():
    def function(a, b):
        inner = torch.cat([a[:, :2], b[:, 2:]], 1)
        return torch.cat([a[:, :2], inner[:, 2:]], 1) + 1

    check(function, randn(5, 130), randn(5, 130))


def repeated_in_a_row(heads):
    return heads[:, :, None].expand(-1, -1, 3, -1, -1).flatten(1, 2)


@pytest.mark.parametrize(
    ("repeat", "copies"),
    [(repeated_in_a_row, False), (lambda x: x.repeat_interleave(3, 1), False), (lambda x: x.repeat(1, 3, 1, 1), True)],
)
@pytest.mark.parametrize("grad", [False, True])
def test_attention_reads_repeated_key_heads_in_place(repeat, copies, grad):
    def attend(query, key, value):
        return F.scaled_dot_product_attention(query, repeat(key), repeat(value))

    launches = check(attend, randn(2, 6, 1, 8, grad=grad), randn(2, 2, 40, 8, grad=grad), randn(2, 2, 40, 8))
    assert grad or (fused(launches) > 0) == copies
