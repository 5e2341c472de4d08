"""What ops cost on a device such as a GPU, where every launch, upload and wait counts. Bazel sets NPUKIT_REPORT=1."""

from collections import Counter
from dataclasses import dataclass

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._pytree import tree_leaves

import npukit
from _npukit import runtime
from core.tests.support import assert_equal

KIB = 1 << 10
MIB = 1 << 20
UPLOAD = "copy to device"
DOWNLOAD = "copy to host"


@dataclass(frozen=True)
class Cost:
    launches: int  # Copies within the device too.
    uploads: int = 0
    waits: int = 0


def tallies():
    report = runtime.report()
    commands = Counter({name: count for name, _, count, _ in report["kernels"]})
    return commands, sum(count for _, _, count, _ in report["waits"])


def cost_of(function):
    commands_before, waits_before = tallies()
    function()
    commands, waits = tallies()
    commands -= commands_before
    del commands[DOWNLOAD]
    uploads = commands.pop(UPLOAD, 0)
    return Cost(commands.total(), uploads, waits - waits_before)


def temporary_bytes(function):
    """The peak of memory during the call, less what is in use after it."""
    torch.npu.reset_peak_memory_stats()
    result = function()
    extra = torch.npu.max_memory_allocated() - torch.npu.memory_allocated()
    del result
    return extra


def randn(*sizes, dtype=torch.bfloat16):
    return torch.randn(sizes, device="npu", dtype=dtype)


def integers(limit, *sizes):
    return torch.randint(limit, sizes, device="npu")


def call(function, *arguments):
    return lambda: function(*arguments)


def backward(function, x, *others):
    """A function that runs only the backward pass, to the first argument."""
    out = tree_leaves(function(x.requires_grad_(), *others))[0]
    seed = torch.ones_like(out)
    return lambda: torch.autograd.grad(out, x, seed, retain_graph=True)


def images():
    return randn(2, 8, 32, 32)


def train_batch_norm(x):
    layer = nn.BatchNorm2d(8, device="npu")
    return lambda: F.batch_norm(x, layer.running_mean, layer.running_var, layer.weight, layer.bias, training=True)


def assign(x, index, value):
    x[index] = value


# Each makes its operands, and gives the call to measure.
OPS = {
    "zeros": (lambda: call(lambda: torch.zeros(9, dtype=torch.long, device="npu")), Cost(1)),
    "number": (lambda: call(torch.mul, randn(9), 2), Cost(1)),
    "cpu scalar": (lambda: call(torch.mul, randn(9), torch.tensor(2.0)), Cost(1)),
    "assign a number by a mask": (lambda: call(assign, randn(9), randn(9) > 0, 2), Cost(2)),
    "dropout": (lambda: call(F.dropout, randn(9)), Cost(1)),
    "layer norm": (lambda: call(F.layer_norm, randn(4, 9), (9,)), Cost(1)),
    "batch norm": (lambda: train_batch_norm(images()), Cost(1)),
    "cross entropy": (lambda: call(F.cross_entropy, randn(4, 9), integers(9, 4)), Cost(2)),
    "cross entropy, backward": (lambda: backward(F.cross_entropy, randn(4, 9), integers(9, 4)), Cost(3)),
    "max pool": (lambda: call(F.max_pool2d, images(), 3, 2, 1), Cost(1)),
    "max pool, backward": (lambda: backward(F.max_pool2d, images(), 3, 2, 1), Cost(1)),
    "average pool": (lambda: call(F.avg_pool2d, images(), 2), Cost(2, uploads=1)),
    "average pool, backward": (lambda: backward(F.avg_pool2d, images(), 2), Cost(2, uploads=1)),
    "upsample": (lambda: call(F.interpolate, images(), 50, None, "bilinear"), Cost(2, uploads=1)),
    "upsample, backward": (lambda: backward(F.interpolate, images(), 50, None, "bilinear"), Cost(2, uploads=1)),
    "reflection pad": (lambda: call(F.pad, images(), [1] * 4, "reflect"), Cost(2, uploads=1)),
    "rotary halves": (lambda: call(torch.cat, randn(4, 1, 64).chunk(2, -1)[::-1], -1), Cost(1)),
    "stack of scalars": (lambda: call(torch.stack, randn(160).unbind()), Cost(10)),
    "growing cache": (lambda: call(torch.cat, [randn(4, 99, 64), randn(4, 1, 64)], 1), Cost(2)),
    "static cache": (lambda: call(randn(4, 99, 64).index_copy_, 1, integers(99, 1), randn(4, 1, 64)), Cost(1)),
    "top-k": (lambda: call(torch.topk, randn(2, 999), 5), Cost(1)),
    "multinomial": (lambda: call(torch.multinomial, randn(2, 999).exp(), 1), Cost(3)),
    "nonzero": (lambda: call(torch.nonzero, randn(9, 9)), Cost(2, waits=1)),
    "masked select": (lambda: call(torch.masked_select, randn(9), randn(9) > 0), Cost(2, waits=1)),
    "masked scatter": (lambda: call(randn(9).masked_scatter_, randn(9) > 0, randn(9)), Cost(2)),
    "static nonzero": (lambda: call(lambda x: x.nonzero_static(size=4), randn(9)), Cost(9)),
}


@pytest.mark.parametrize("name", OPS)
def test_an_op_costs_what_it_should(name):
    prepare, expected = OPS[name]
    assert cost_of(prepare()) == expected


# Each gives the call for a size.
GROWING = {
    "unique rows, by their length": lambda size: call(lambda x: x.unique(dim=0), integers(3, 50, size)),
    "bags, by their length": lambda size: call(F.embedding_bag, integers(99, 4, size), randn(99, 8)),
    "pdist": lambda size: call(torch.pdist, randn(size, 8, dtype=torch.float32)),
    "poisson": lambda size: call(torch.poisson, torch.rand(size, device="npu")),
    "bincount": lambda size: call(torch.bincount, integers(size, size)),
    "median": lambda size: call(torch.median, randn(size)),
}


@pytest.mark.parametrize("name", GROWING)
def test_ten_times_the_size_takes_no_more_launches(name):
    assert cost_of(GROWING[name](1000)) == cost_of(GROWING[name](101))


def small_parameters(count):
    parameters = [nn.Parameter(randn(100 + 1000 * i, dtype=torch.float32)) for i in range(count)]
    for parameter in parameters:
        parameter.grad = torch.ones_like(parameter)
    return parameters


@pytest.mark.parametrize(
    ("kind", "options", "launches"),
    [
        (torch.optim.AdamW, {"fused": True}, 19),
        (torch.optim.AdamW, {"foreach": True}, 37),
        (torch.optim.SGD, {"fused": True, "momentum": 0.9}, 15),
        (torch.optim.SGD, {"foreach": True, "momentum": 0.9}, 14),
    ],
)
def test_small_parameters_share_the_launches_of_a_step(kind, options, launches):
    optimizer = kind(small_parameters(60), **options)
    optimizer.step()
    assert cost_of(optimizer.step) == Cost(launches)


def test_clipping_takes_fewer_launches_than_there_are_gradients():
    assert cost_of(call(nn.utils.clip_grad_norm_, small_parameters(60), 1.0)) == Cost(17)


# Each has an operand or a result of 1 MiB, and the most that it may need besides.
TEMPORARIES = {
    "embedding, backward": (
        lambda: backward(lambda weight, rows: F.embedding(rows, weight), randn(4096, 128), integers(4096, 64)),
        64 * KIB,
    ),
    "gather, backward": (lambda: backward(torch.gather, randn(128, 4096), 1, integers(4096, 128, 1)), KIB),
    "index_add_": (lambda: call(randn(4096, 128).index_add_, 0, integers(4096, 64), randn(64, 128)), 64 * KIB),
    "index_put_": (lambda: call(randn(4096, 128).index_put_, [integers(4096, 64)], randn(64, 128), True), 66 * KIB),
    "embedding_bag": (lambda: call(F.embedding_bag, integers(99, 16, 128), randn(99, 256)), 128 * KIB),
    "cdist": (lambda: call(torch.cdist, *randn(2, 512, 64, dtype=torch.float32), 1), 0),
    "histc": (lambda: call(torch.histc, randn(MIB // 2), 10, -1, 1), KIB),
    "glu, backward": (lambda: backward(F.glu, randn(512, 1024)), 0),
    "max pool, backward": (lambda: backward(F.max_pool2d, randn(2, 64, 64, 64), 3, 2, 1), 0),
    "nonzero": (lambda: call(torch.nonzero, randn(MIB) > 3), 4 * MIB),
}


@pytest.mark.parametrize("name", TEMPORARIES)
def test_an_op_needs_little_memory_of_its_own(name):
    prepare, most = TEMPORARIES[name]
    assert temporary_bytes(prepare()) <= most


def test_attention_by_matmuls_takes_thick_blocks_of_queries():
    """With so many scores for each query, a block of a fixed size would hold only two."""
    query = randn(1, 64, 16, 4, dtype=torch.float64)
    key = randn(1, 1, 1 << 15, 4, dtype=torch.float64)
    npukit.reset_counts()
    F.scaled_dot_product_attention(query, key, key, enable_gqa=True)
    assert npukit.launch_counts()["matmul"] == 4


def test_a_graph_captures_the_tables_of_resampling():
    def resample(x):
        return F.avg_pool2d(F.interpolate(F.pad(x, [1] * 4, "reflect"), scale_factor=2, mode="bilinear"), 3)

    x = images()
    graph = torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        result = resample(x)
    x.normal_()
    F.interpolate(x, 9, mode="bicubic")  # Its table must not take the pinned memory of the graph's.
    graph.replay()
    assert_equal(result, resample(x).cpu())
