"""Single ops in float32. A size is the bytes of the operands and the result together."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from _npukit_bench.case import FLOAT32_BYTES, Workload

Shape = tuple[int, ...]

ITEM_BYTES = {"float32": FLOAT32_BYTES, "bfloat16": 2}
SIZES = {"1kb": 1 << 10, "64kb": 64 << 10, "4mb": 4 << 20, "256mb": 256 << 20}

# A rough model of a machine, which only decides how many calls make a turn.
SECONDS_PER_TURN = 0.05
SECONDS_PER_CALL = 5e-6
BYTES_PER_SECOND = 3e10
OPERATIONS_PER_SECOND = 1e11

# As a size grows, its shapes stop at those of real models, and then only the batch grows.
MOST_COLUMNS = 1000
MOST_HEAD_FEATURES = 64
MOST_SEQUENCE_LENGTH = 512
MOST_CHANNELS = 128
MOST_IMAGE_SIDE = 28

COMPARED_ELEMENTS = 64


@dataclass(frozen=True)
class Kernel:
    """An op, and how its operands and its work follow from a size."""

    call: Callable[..., Any]  # Takes torch.nn.functional, and the operands.
    shapes: Callable[[int], list[Shape]]  # Of the operands, from the number of elements in each large array.
    reads: int = 1  # Large arrays.
    writes: int = 1
    operations: Callable[..., int] | None = None  # From the shapes, where arithmetic is the bound.
    dtype: str = "float32"

    def shapes_for(self, size: int) -> list[Shape]:
        """The shapes of the operands."""
        return self.shapes(size // ITEM_BYTES[self.dtype] // (self.reads + self.writes))

    def operation_count(self, size: int) -> int:
        """The floating-point operations of one call, or 0 where memory is the bound."""
        if self.operations is None:
            return 0
        return self.operations(*self.shapes_for(size))

    def calls(self, size: int) -> int:
        """Enough for a turn to last some tens of milliseconds."""
        seconds = SECONDS_PER_CALL + size / BYTES_PER_SECOND + self.operation_count(size) / OPERATIONS_PER_SECOND
        return math.ceil(SECONDS_PER_TURN / seconds)


def _rows(count: int) -> Shape:
    columns = min(math.isqrt(count), MOST_COLUMNS)
    return count // columns, columns


def _square(count: int) -> Shape:
    return math.isqrt(count), math.isqrt(count)


def _heads(count: int) -> Shape:
    features = min(math.isqrt(count), MOST_HEAD_FEATURES)
    length = min(count // features, MOST_SEQUENCE_LENGTH)
    return 1, count // features // length, length, features


def _images_and_filters(count: int) -> list[Shape]:
    channels = min(round(count ** (1 / 3)), MOST_CHANNELS)
    side = min(math.isqrt(count // channels), MOST_IMAGE_SIDE)
    batch = count // (channels * side * side)
    return [(batch, channels, side, side), (channels, channels, 3, 3)]


KERNELS = {
    "pointwise": Kernel(lambda f, a, b: a * b, lambda n: [_rows(n)] * 2, reads=2),
    "gelu": Kernel(lambda f, a: f.gelu(a), lambda n: [_rows(n)]),
    "broadcast": Kernel(lambda f, a, b: a + b, lambda n: [_rows(n), _rows(n)[1:]]),
    "transpose": Kernel(lambda f, a: a.t().contiguous(), lambda n: [_square(n)]),
    "sum-rows": Kernel(lambda f, a: a.sum(1), lambda n: [_rows(n)], writes=0),
    "sum-columns": Kernel(lambda f, a: a.sum(0), lambda n: [_rows(n)], writes=0),
    "softmax": Kernel(lambda f, a: a.softmax(1), lambda n: [_rows(n)]),
    "layer-norm": Kernel(lambda f, a, b: f.layer_norm(a, b.shape, b, b), lambda n: [_rows(n), _rows(n)[1:]]),
    "rms-norm": Kernel(lambda f, a, b: f.rms_norm(a, b.shape, b), lambda n: [_rows(n), _rows(n)[1:]]),
    "attention": Kernel(
        lambda f, q, k, v: f.scaled_dot_product_attention(q, k, v),
        lambda n: [_heads(n)] * 3,
        reads=3,
        operations=lambda q, k, v: 4 * math.prod(q) * k[2],
    ),
    "matmul": Kernel(lambda f, a, b: a @ b, lambda n: [_square(n)] * 2, reads=2, operations=lambda a, b: 2 * a[0] ** 3),
    "convolution": Kernel(
        lambda f, x, w: f.conv2d(x, w, padding=1),
        _images_and_filters,
        operations=lambda x, w: 2 * math.prod(x) * math.prod(w[1:]),
    ),
}


def workload(device: str, _: str, kernel: Kernel, size: int) -> Workload:
    """Calls of the op on random operands."""
    import torch

    operands = [torch.rand(shape).to(device, getattr(torch, kernel.dtype)) for shape in kernel.shapes_for(size)]
    calls = kernel.calls(size)

    def run(_: None) -> Any:
        for _step in range(calls - 1):
            kernel.call(torch.nn.functional, *operands)
        result = kernel.call(torch.nn.functional, *operands)
        return result.flatten()[-COMPARED_ELEMENTS:]

    return Workload(run, steps=calls)
