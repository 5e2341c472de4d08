"""The custom ops against their formulas in plain PyTorch, in float64 on the CPU."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves, tree_map_only

import torch_npu

torch.manual_seed(0)


def randn(*sizes):
    return torch.randn(sizes, dtype=torch.float64, requires_grad=True)


def on_npu(tree, dtype=torch.float32):
    def move(x):
        return x.detach().to(dtype if x.is_floating_point() else x.dtype).to("npu").requires_grad_(x.requires_grad)

    return tree_map_only(torch.Tensor, move, tree)


def rms(x, gamma, epsilon=1e-6):
    inverse = 1 / (x.pow(2).flatten(-gamma.dim()).mean(-1) + epsilon).sqrt()
    inverse = inverse.reshape(inverse.shape + (1,) * gamma.dim())
    return x * inverse * gamma, inverse


def rotary(x, r1, r2, mode="half", rotate=None):
    half = x.size(-1) // 2
    if rotate is None:
        rotate = torch.zeros(2 * half, 2 * half, dtype=x.dtype)
        for a, b in ((i, i + half) if mode == "half" else (2 * i, 2 * i + 1) for i in range(half)):
            rotate[b, a], rotate[a, b] = -1, 1
    return x * r1 + x @ rotate * r2


def permuted(tokens, indices, num_out_tokens=None):
    order = torch.tensor(sorted(range(indices.numel()), key=indices.flatten().tolist().__getitem__))
    return tokens[order // (indices.numel() // len(tokens))][: num_out_tokens or None], order.argsort()


def grouped(x, weight, bias=None, group_list=None, split_item=0, group_type=None, group_list_type=0):
    if group_list is not None:
        sizes = torch.as_tensor(group_list)
        sizes = (sizes if group_list_type else sizes.diff(prepend=torch.tensor([0]))).tolist()
        weight = weight[0].split(sizes) if group_type == 2 else weight[0] if len(weight) == 1 else weight
        x, bias = x[0].split(sizes, int(group_type == 2)), bias and bias[0]
    results = [a @ b + (0 if bias is None else bias[i]) for i, (a, b) in enumerate(zip(x, weight, strict=True))]
    return results if split_item < 2 else [(torch.stack if group_type == 2 else torch.cat)(results)]


def one_head(q, k, v, pse, mask, scale, mode, before, after):
    scores = scale * (q @ k.T + pse)
    for i, j in itertools.product(range(len(q)), range(len(k))) if mask is not None else ():
        ahead = j - i - (len(k) - len(q))
        if (mask[i, j], mask[i, j], j > i, ahead > 0, not -before <= ahead <= after)[mode]:
            scores[i, j] = -math.inf
    peak = scores.detach().amax(1, keepdim=True)
    return scores.softmax(1) @ v, peak.expand(-1, 8), (scores.detach() - peak).exp().sum(1, keepdim=True).expand(-1, 8)


def attention(
    q,
    k,
    v,
    heads,
    layout,
    pse=None,
    atten_mask=None,
    scale=1.0,
    sparse_mode=0,
    pre_tockens=99,
    next_tockens=99,
    actual_seq_qlen=None,
    actual_seq_kvlen=None,
):
    if layout == "TND":
        parts = (
            x.tensor_split(ends[:-1])
            for x, ends in ((q, actual_seq_qlen), (k, actual_seq_kvlen), (v, actual_seq_kvlen))
        )
        results = [
            attention(*(x[None] for x in part), heads, "BSND", None, atten_mask, scale, sparse_mode)
            for part in zip(*parts, strict=True)
        ]
        out, peak, total = zip(*results, strict=True)
        return torch.cat(out, 1)[0], torch.cat(peak, 2)[0].transpose(0, 1), torch.cat(total, 2)[0].transpose(0, 1)
    letters, width = layout.replace("H", "ND"), q.size(-1) // (heads if "H" in layout else 1)
    q, k, v = (torch.einsum(f"{letters}->BNSD", x.unflatten(2, (-1, width)) if "H" in layout else x) for x in (q, k, v))
    results = []
    for b, n in itertools.product(range(len(q)), range(heads)):
        mask = atten_mask[b, 0] if atten_mask is not None and atten_mask.dim() == 4 else atten_mask
        shared = n // (heads // k.size(1))
        results.append(
            one_head(
                q[b, n],
                k[b, shared],
                v[b, shared],
                0 if pse is None else pse[b, n],
                mask,
                scale,
                sparse_mode,
                pre_tockens,
                next_tockens,
            )
        )
    out, peak, total = (torch.stack(kind).unflatten(0, (-1, heads)) for kind in zip(*results, strict=True))
    out = torch.einsum(f"BNSD->{letters}", out)
    return out.flatten(2) if "H" in layout else out, peak, total


def prompt(q, k, v, atten_mask, num_heads, scale_value, num_key_value_heads, sparse_mode):
    return attention(q, k, v, num_heads, "BSH", None, atten_mask, scale_value, sparse_mode)[0]


X, EXPERTS, ENDS = randn(3, 5, 8), torch.randint(4, (6, 2)), torch.tensor([2, 2, 7])
PLACEHOLDER, MASK = (
    torch.ones(2048, 2048, dtype=torch.bool).triu(1),
    torch.rand(2, 1, 3, 5).lt(0.4).index_fill(3, torch.tensor(0), False),
)
HEADS = [randn(2, 4, 3, 6), randn(2, 2, 5, 6), randn(2, 2, 5, 6), 4, "BNSD"]
FLAT = [randn(2, 3, 24), randn(2, 5, 12), randn(2, 5, 12)]
CASES = [
    ("npu_rotary_mul", rotary, [X, randn(5, 8), randn(1, 5, 8)], {}),
    ("npu_rotary_mul", rotary, [X, randn(5, 8), randn(5, 8), "interleave"], {}),
    ("npu_rotary_mul", rotary, [X, randn(8), randn(8), "half", randn(8, 8)], {}),
    ("npu_rms_norm", rms, [X, randn(5, 8)], {"epsilon": 0.1}),
    ("npu_gemma_rms_norm", lambda x, gamma: rms(x, 1 + gamma), [X, randn(8)], {}),
    ("npu_add_rms_norm", lambda a, b, gamma: (*rms(a + b, gamma), a + b), [X, randn(3, 5, 8), randn(8)], {}),
    ("npu_swiglu", lambda x, dim: F.silu(x[:2]) * x[2:], [randn(4, 3), 0], {}),
    ("fast_gelu", lambda x: x / (1 + (-1.702 * x).exp()), [X], {}),
    ("npu_fast_gelu", lambda x: x / (1 + (-1.702 * x).exp()), [X], {}),
    ("npu_gelu", F.gelu, [X], {"approximate": "tanh"}),
    ("npu_silu", F.silu, [X], {}),
    ("npu_dtype_cast", torch.Tensor.to, [X, torch.float32], {}),
    ("npu_format_cast", lambda x, _: x, [X, torch_npu.Format.FRACTAL_NZ.value], {}),
    ("npu_moe_token_permute", permuted, [randn(6, 4), EXPERTS], {}),
    ("npu_moe_token_permute", permuted, [randn(6, 4), EXPERTS[:, 0], 4], {}),
    ("npu_moe_token_unpermute", lambda x, i: x[i], [randn(6, 4), torch.randperm(6).int()], {}),
    (
        "npu_moe_token_unpermute",
        lambda x, i, p: torch.einsum("tkh,tk->th", x[i].view(3, 2, 4), p),
        [randn(6, 4), torch.randperm(6).int(), randn(3, 2)],
        {},
    ),
    (
        "npu_grouped_matmul",
        grouped,
        [[randn(2, 3), randn(4, 5)], [randn(3, 6), randn(5, 6)]],
        {"bias": [randn(6), randn(6)], "split_item": 2},
    ),
    (
        "npu_grouped_matmul",
        grouped,
        [[randn(7, 3)], [randn(3, 3, 4)]],
        {"group_list": ENDS, "bias": [randn(3, 4)], "split_item": 3},
    ),
    (
        "npu_grouped_matmul",
        grouped,
        [[randn(7, 3)], [randn(3, 4), randn(3, 4)]],
        {"group_list": [3, 4], "group_list_type": 1},
    ),
    (
        "npu_grouped_matmul",
        grouped,
        [[randn(3, 7)], [randn(7, 4)]],
        {"group_list": ENDS, "group_type": 2, "split_item": 3},
    ),
    ("npu_fusion_attention", attention, HEADS, {"sparse_mode": 3}),
    ("npu_fusion_attention", attention, HEADS, {"atten_mask": MASK, "pse": randn(2, 4, 3, 5), "scale": 0.5}),
    *(
        (
            "npu_fusion_attention",
            attention,
            HEADS,
            {"atten_mask": PLACEHOLDER, "sparse_mode": mode, "pre_tockens": 1, "next_tockens": 1},
        )
        for mode in (2, 3, 4)
    ),
    ("npu_fusion_attention", attention, [*FLAT, 4, "BSH"], {"atten_mask": MASK[0, 0], "sparse_mode": 1}),
    ("npu_fusion_attention", attention, [randn(3, 2, 12), randn(5, 2, 12), randn(5, 2, 12), 2, "SBH"], {}),
    (
        "npu_fusion_attention",
        attention,
        [*(randn(2, 3, 2, 6) for _ in range(3)), 2, "BSND"],
        {"atten_mask": PLACEHOLDER, "sparse_mode": 3},
    ),
    (
        "npu_fusion_attention",
        attention,
        [randn(5, 4, 6), randn(7, 2, 6), randn(7, 2, 6), 4, "TND"],
        {"actual_seq_qlen": [2, 5], "actual_seq_kvlen": [4, 7], "atten_mask": PLACEHOLDER, "sparse_mode": 3},
    ),
    (
        "npu_prompt_flash_attention",
        prompt,
        FLAT,
        {"atten_mask": PLACEHOLDER, "num_heads": 4, "scale_value": 0.3, "num_key_value_heads": 2, "sparse_mode": 2},
    ),
]
each_case = pytest.mark.parametrize(("name", "formula", "args", "kwargs"), CASES, ids=[case[0] for case in CASES])


def outcome(function, args, kwargs):
    outputs = [
        y
        for y in tree_leaves(function(*args, **kwargs))
        if isinstance(y, torch.Tensor) and y.dim() > 1 - bool(y.numel())
    ]
    leaves = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor) and x.requires_grad]
    return [*outputs, *torch.autograd.grad(sum(y.sin().sum() for y in outputs if y.requires_grad), leaves)]


@each_case
def test_values_and_gradients(name, formula, args, kwargs):
    actual = outcome(getattr(torch_npu, name), *on_npu((args, kwargs)))
    assert all(y.is_npu for y in actual)
    torch.testing.assert_close(
        [y.cpu() for y in actual], outcome(formula, args, kwargs), check_dtype=False, rtol=1e-4, atol=1e-4
    )


@each_case
def test_opcheck(name, formula, args, kwargs):
    op = getattr(getattr(torch.ops.npu, name), "List" if isinstance(kwargs.get("group_list"), list) else "default")
    # Torch makes this one check only with the tensors of its own devices.
    torch.library.opcheck(op, args, kwargs, test_utils="test_autograd_registration")
    others = "test_schema", "test_faketensor", "test_aot_dispatch_dynamic"
    torch.library.opcheck(op, *on_npu((args, kwargs)), test_utils=others)


@each_case
def test_autocast_lowers_only_the_ops_that_multiply(name, formula, args, kwargs):
    moved = on_npu((args, kwargs))
    with torch.autocast("npu", torch.bfloat16):
        first, *rest = tree_leaves(getattr(torch_npu, name)(*moved[0], **moved[1]))
    assert first.dtype == (torch.bfloat16 if "attention" in name or "matmul" in name else torch.float32)
    assert name != "npu_fusion_attention" or rest[0].dtype == rest[1].dtype == torch.float32


def test_halves_keep_their_dtype_and_a_float32_statistic():
    x = torch.full((2, 8), 300.0, dtype=torch.float16, device="npu")  # Its square overflows.
    y, inverse = torch_npu.npu_rms_norm(x, torch.ones_like(x[0]))
    assert (y.dtype, inverse.dtype, y[0, 0].item()) == (torch.float16, torch.float32, 1)


def test_they_compile():
    def block(x, gamma):
        y = torch_npu.npu_swiglu(torch_npu.npu_rms_norm(x, gamma)[0])
        return torch_npu.npu_fusion_attention(y, y, y, 2, "BSH")[0]

    inputs = on_npu([X, randn(8)])
    torch.testing.assert_close(
        outcome(torch.compile(block, fullgraph=True), inputs, {}), outcome(block, inputs, {}), rtol=1e-4, atol=1e-4
    )


def test_dropout_keeps_the_mean():
    x = torch.ones(1, 1, 200, 4, device="npu")
    out = torch_npu.npu_fusion_attention(x, x, x, 1, "BNSD", keep_prob=0.5)[0]
    assert out.std() > 0.01 and out.mean().item() == pytest.approx(1, abs=0.03)


def test_formats_are_all_nd():
    x = torch_npu.empty_with_format([2, 3], dtype=torch.float16, device="npu", acl_format=torch_npu.Format.FRACTAL_NZ)
    assert torch_npu.npu_format_cast_(x, 3) is x and (x.shape, x.dtype, x.is_npu) == ((2, 3), torch.float16, True)
    assert (torch_npu.get_npu_format(x), torch_npu.get_storage_size(x[0])) == (torch_npu.Format.ND, 6)


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (
            NotImplementedError,
            "sparse_mode 6",
            lambda x: torch_npu.npu_fusion_attention(x, x, x, 1, "BSH", sparse_mode=6),
        ),
        (NotImplementedError, "sink", lambda x: torch_npu.npu_fusion_attention(x, x, x, 1, "BSH", sink=x)),
        (NotImplementedError, "antiquant_scale", lambda x: torch_npu.npu_grouped_matmul([x], [x], antiquant_scale=[x])),
        (NotImplementedError, "padded_mode", lambda x: torch_npu.npu_moe_token_unpermute(x, x, padded_mode=True)),
        (ValueError, 'input_layout is "HSB"', lambda x: torch_npu.npu_fusion_attention(x, x, x, 1, "HSB")),
        (ValueError, "actual_seq_qlen must be", lambda x: torch_npu.npu_fusion_attention(x, x, x, 2, "TND")),
        (ValueError, "must rise", lambda x: torch_npu.npu_grouped_matmul([x[0]], [x], group_list=[2, 1])),
        (RuntimeError, "gamma has sizes", lambda x: torch_npu.npu_rms_norm(x, x[0, 0, :1])),
        (AttributeError, "lacks the op npu_nms", lambda x: torch_npu.npu_nms(x)),
    ],
)
def test_what_is_missing_or_wrong_is_named(error, message, call):
    with pytest.raises(error, match=message):
        call(torch.ones(2, 2, 2, device="npu"))
