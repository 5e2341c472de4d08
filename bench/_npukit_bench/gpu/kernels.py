"""Single ops. A size is the bytes of the operands and the result together."""

import math
from collections.abc import Callable
from typing import Any

from _npukit_bench.case import FLOAT32_BYTES, Workload
from _npukit_bench.gpu.scales import Scale
from _npukit_bench.kernels import Kernel, Shape

# A rough model of a fast GPU, which only decides how many calls make a turn.
SECONDS_PER_CALL = 5e-6
BYTES_PER_SECOND = 3e12
OPERATIONS_PER_SECOND = {"float32": 5e13, "bfloat16": 5e14}

# As a size grows, its shapes stop at those of real models, and then only the batch grows.
MOST_COLUMNS = 4096
MOST_CANDIDATES = 32768
MOST_CHOSEN = 50
HEAD_FEATURES = 64
MOST_SEQUENCE_LENGTH = 2048
MOST_HEADS = 32
MOST_SIDE_MULTIPLE = 64

COMPARED_ELEMENTS = 1021  # A prime, so that they lie in many columns.


def _power_of_two_below(number: int) -> int:
    return 1 << (number.bit_length() - 1)


def _rows(count: int, most_columns: int = MOST_COLUMNS) -> Shape:
    columns = min(_power_of_two_below(math.isqrt(count) * 2), most_columns)
    return count // columns, columns


def _rows_and_weight(count: int) -> list[Shape]:
    return [_rows(count), _rows(count)[1:]]


def _square(count: int) -> Shape:
    side = math.isqrt(count)
    side -= side % min(_power_of_two_below(side), MOST_SIDE_MULTIPLE)
    return side, side


def _heads(count: int) -> Shape:
    length = min(count // HEAD_FEATURES, MOST_SEQUENCE_LENGTH)
    heads = min(count // HEAD_FEATURES // length, MOST_HEADS)
    return count // HEAD_FEATURES // length // heads, heads, length, HEAD_FEATURES


def _matmul(dtype: str) -> Kernel:
    return Kernel(
        lambda f, a, b: a @ b, lambda n: [_square(n)] * 2, reads=2, operations=lambda a, b: 2 * a[0] ** 3, dtype=dtype
    )


MEMORY_BOUND = {
    "pointwise": Kernel(lambda f, a, b: a * b, lambda n: [_rows(n)] * 2, reads=2),
    "gelu": Kernel(lambda f, a: f.gelu(a), lambda n: [_rows(n)], dtype="bfloat16"),
    "broadcast": Kernel(lambda f, a, b: a + b, _rows_and_weight, dtype="bfloat16"),
    "transpose": Kernel(lambda f, a: a.t().contiguous(), lambda n: [_square(n)]),
    "sum": Kernel(lambda f, a: a.sum(), lambda n: [(n,)], writes=0),
    "sum-rows": Kernel(lambda f, a: a.sum(1), lambda n: [_rows(n)], writes=0),
    "sum-columns": Kernel(lambda f, a: a.sum(0), lambda n: [_rows(n)], writes=0),
    "softmax": Kernel(lambda f, a: a.softmax(1), lambda n: [_rows(n)], dtype="bfloat16"),
    "layer-norm": Kernel(lambda f, a, b: f.layer_norm(a, b.shape, b, b), _rows_and_weight, dtype="bfloat16"),
    "rms-norm": Kernel(lambda f, a, b: f.rms_norm(a, b.shape, b, 1e-5), _rows_and_weight, dtype="bfloat16"),
    "scan": Kernel(lambda f, a: a.cumsum(0), lambda n: [(n,)]),
    "scan-rows": Kernel(lambda f, a: a.cumsum(1), lambda n: [_rows(n)]),
}
KERNELS = MEMORY_BOUND | {
    # Its indices are two arrays' worth.
    "sort": Kernel(lambda f, a: a.sort().values, lambda n: [(n,)], writes=3),
    "top-k": Kernel(
        lambda f, a: a.topk(min(a.size(1), MOST_CHOSEN)).values, lambda n: [_rows(n, MOST_CANDIDATES)], writes=0
    ),
    "matmul": _matmul("bfloat16"),
    "matmul-float32": _matmul("float32"),
    "attention": Kernel(
        lambda f, q, k, v: f.scaled_dot_product_attention(q, k, v, is_causal=True),
        lambda n: [_heads(n)] * 3,
        reads=3,
        operations=lambda q, k, v: 2 * math.prod(q) * k[2],
        dtype="bfloat16",
    ),
}


def _repeated(call: Callable[[], Any], seconds: float, scale: Scale) -> Workload:
    """Enough calls, of about `seconds` on the device each, to fill a turn. Its output is spread over the result."""
    calls = math.ceil(scale.seconds_per_turn / (SECONDS_PER_CALL + seconds))

    def run(_: None) -> Any:
        for _step in range(calls - 1):
            call()
        result = call().flatten()
        return result[:: max(len(result) // COMPARED_ELEMENTS, 1)].contiguous()

    return Workload(run, steps=calls)


def workload(device: str, _: str, kernel: Kernel, size: int, scale: Scale) -> Workload:
    """Calls of the op on random operands."""
    import torch

    from _npukit_bench.gpu import data

    # Products of positive numbers would all be alike, and sums of centred ones would cancel.
    draw = data.centred if kernel.operations else data.uniform
    operands = [draw(shape, device).to(getattr(torch, kernel.dtype)) for shape in kernel.shapes_for(size)]
    seconds = size / BYTES_PER_SECOND + kernel.operation_count(size) / OPERATIONS_PER_SECOND[kernel.dtype]
    return _repeated(lambda: kernel.call(torch.nn.functional, *operands), seconds, scale)


def copy(device: str, _: str, size: int, scale: Scale) -> Workload:
    """Copies within the device, which read and write `size` bytes in all."""
    from _npukit_bench.gpu import data

    source = data.uniform([size // 2 // FLOAT32_BYTES], device)
    target = source.clone()
    return _repeated(lambda: target.copy_(source), size / BYTES_PER_SECOND, scale)
