"""Seeded calls at medium sizes: large enough for tiles, threads and a library's fast paths, and their ragged edges.

Each family takes a `Draw`, and gives a function and its arguments.
"""

import math
import random

import torch
import torch.nn.functional as F

STYLES = ("whole tiles", "ragged tiles", "any")
DTYPES = (torch.float32, torch.float32, torch.float32, torch.bfloat16, torch.float32, torch.float16, torch.float64)
FAMILIES = {}


class Draw:
    """The seed fixes the dtype and the style of sizes, so that the first few seeds have one of each style."""

    def __init__(self, family, seed):
        self.random = random.Random(f"{family} {seed}")
        self.generator = torch.Generator().manual_seed(self.random.getrandbits(32))
        self.style = STYLES[seed % len(STYLES)]
        self.dtype = DTYPES[seed % len(DTYPES)]

    def choice(self, *options):
        return self.random.choice(options)

    def size(self, most):
        """Up to about `most`, which is a power of two."""
        if self.style == "any":
            return self.random.randint(1, most)
        return max(most // self.choice(1, 2) + (self.choice(-1, 1) if self.style == "ragged tiles" else 0), 1)

    def product_size(self, most):
        """The CPU has only a slow reference loop for products of halves."""
        return self.size(most if self.dtype.itemsize > 2 else most // 4)

    def shape(self):
        """Of up to about a million elements."""
        return [
            self.size(most)
            for most in self.choice([1 << 20], [1024, 1024], [4, 1 << 18], [1 << 16, 16], [64, 128, 128])
        ]

    def dim(self, x):
        return self.random.randrange(x.dim())

    def tensor(self, *shape, layouts=("dense", "permuted", "offset", "gaps"), requires_grad=True, mean=0.0):
        layout = self.choice(*layouts)
        order = self.random.sample(range(len(shape)), len(shape)) if layout == "permuted" else range(len(shape))
        sizes = [shape[d] for d in order]
        sizes[-1] += 3 if layout == "gaps" else 0
        offset = self.choice(1, 64, 1027) if layout == "offset" else 0
        memory = (torch.randn(offset + math.prod(sizes), generator=self.generator) + mean).to(self.dtype)
        x = memory[offset:].view(sizes)[..., : shape[order[-1]]]
        return x.permute([list(order).index(d) for d in range(len(shape))]).requires_grad_(requires_grad)

    def image(self, *shape):
        x = self.tensor(*shape, layouts=("dense", "offset"), requires_grad=False)
        return x.contiguous(memory_format=self.choice(torch.contiguous_format, torch.channels_last)).requires_grad_()

    def indices(self, limit, *shape):
        return torch.randint(limit, shape, generator=self.generator)


def family(function):
    FAMILIES[function.__name__] = function
    return function


@family
def pointwise(draw):
    shape = draw.shape()
    x, y = draw.tensor(*shape), draw.tensor(*(draw.choice(size, size, 1) for size in shape))
    return lambda x, y: (x * y, F.gelu(x), torch.where(x > y, x, y), x.tanh(), (x > 0).to(torch.int8)), x, y


@family
def reductions(draw):
    # A long sum that cancels has no accurate digits to compare. This mean keeps the longest within float16.
    x = draw.tensor(*draw.shape(), mean=1 / 32)
    dim = draw.dim(x)
    return lambda x: (x.sum(dim), x.mean(), x.amax(dim), x.argmin(dim), x.norm(dim=dim), x.var(dim, correction=0)), x


@family
def scans(draw):
    x = draw.tensor(*draw.shape(), requires_grad=False)
    dim = draw.dim(x)
    return lambda x: (x.sign().float().cumsum(dim), (x > 0).cumsum(dim), *x.cummax(dim)), x


@family
def softmax(draw):
    x = draw.tensor(*draw.shape())
    dim = draw.dim(x)
    return lambda x: (x.softmax(dim), x.log_softmax(dim)), x


@family
def row_norms(draw):
    width = draw.size(2048)
    x, weight, bias = draw.tensor(draw.size(8), draw.size(64), width), draw.tensor(width), draw.tensor(width)
    return lambda x, w, b: (F.layer_norm(x, (width,), w, b), F.rms_norm(x, (width,), w)), x, weight, bias


@family
def image_norms(draw):
    channels = 4 * draw.size(16)
    x = draw.image(draw.size(8), channels, draw.size(32) + 1, draw.size(64))
    weight, bias = (draw.tensor(channels, layouts=["dense"]) for _ in range(2))
    return lambda x, w, b: (F.batch_norm(x, None, None, w, b, True), F.group_norm(x, 4, w, b)), x, weight, bias


@family
def matmul(draw):
    m, k, n = (draw.product_size(1024) for _ in range(3))
    return F.linear, draw.tensor(m, k), draw.tensor(n, k), draw.tensor(n)


@family
def matmul_within_one_storage(draw):
    size = draw.product_size(1024)
    return lambda x: x[1] @ x[2].t(), draw.tensor(3, size, size, layouts=["dense"])


@family
def batched_matmul(draw):
    batches, m, k, n = draw.size(4) + 1, *(draw.product_size(512) for _ in range(3))
    a, b, c = draw.tensor(batches, m, k), draw.tensor(draw.choice(1, batches), k, n), draw.tensor(m, n)
    return lambda a, b, c: torch.baddbmm(c, a, b.expand(batches, k, n), beta=0.5, alpha=2), a, b, c


@family
def thin_matmul(draw):
    k, n = draw.product_size(2048), draw.product_size(2048)
    return lambda x, w: (F.linear(x, w), w @ x[0]), draw.tensor(draw.size(8), k), draw.tensor(n, k)


@family
def convolution(draw):
    groups, window = draw.choice(1, 1, 4), draw.choice(1, 3, 3, 5)
    inputs, outputs = (draw.product_size(32 // groups) for _ in range(2))
    options = {"stride": draw.choice(1, 1, 2), "padding": window // 2, "groups": groups}
    x = draw.image(draw.size(2), groups * inputs, draw.size(32), draw.size(32))
    is_transposed = draw.choice(False, False, True)
    channels = (groups * inputs, outputs) if is_transposed else (groups * outputs, inputs)
    weight, bias = draw.image(*channels, window, window), draw.tensor(groups * outputs, layouts=["dense"])
    return lambda *args: (F.conv_transpose2d if is_transposed else F.conv2d)(*args, **options), x, weight, bias


@family
def attention(draw):
    batches, key_heads, sharers = 2, draw.choice(1, 2), draw.choice(1, 2)
    queries, keys, width = draw.size(256), draw.size(512), draw.size(32)
    q = draw.tensor(batches, key_heads * sharers, queries, width)
    k, v = (draw.tensor(batches, key_heads, keys, width) for _ in range(2))
    is_causal = draw.choice(False, True)
    mask = None if is_causal else draw.tensor(batches, 1, queries, keys, requires_grad=False)
    return lambda *args: F.scaled_dot_product_attention(*args, is_causal=is_causal, enable_gqa=True), q, k, v, mask


@family
def resampling(draw):
    x, size = draw.image(draw.size(4), draw.size(16), draw.size(64) + 2, draw.size(64) + 2), draw.size(32)

    def resample(x):
        pooled = F.max_pool2d(x, 3, 2, 1), F.avg_pool2d(x, 2), F.adaptive_avg_pool2d(x, size)
        return *pooled, F.interpolate(x, scale_factor=2, mode="bilinear")

    return resample, x


@family
def sorting(draw):
    x = draw.tensor(draw.size(32), draw.size(1024), requires_grad=False)
    dim, descending = draw.dim(x), draw.choice(False, True)
    count = draw.random.randint(1, x.size(dim))
    return lambda x: (*x.sort(dim=dim, descending=descending, stable=True), x.topk(count, dim).values), x


@family
def indexing(draw):
    rows, width, count = draw.size(2048), draw.size(256), draw.size(2048)
    table, updates, indices = draw.tensor(rows, width), draw.tensor(count, width), draw.indices(rows, count)

    def index(table, updates, indices, places):
        return F.embedding(indices, table), table.index_add(0, indices, updates), table.gather(0, places)

    return index, table, updates, indices, draw.indices(rows, count, width)


@family
def copies(draw):
    x = draw.tensor(*draw.shape())
    dim = draw.dim(x)
    return lambda x: (torch.cat([x, x.flip(dim)], dim), x.roll(5, dim), x.transpose(0, dim).contiguous(), x[x > 1]), x


@family
def cross_entropy(draw):
    rows, classes = draw.size(128), draw.size(8192)
    return F.cross_entropy, draw.tensor(rows, classes), draw.indices(classes, rows)
