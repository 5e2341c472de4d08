"""Single ops in float32, and the bare loops that bound them. A size is that of the operands and the result together."""

import ctypes
import math
import mmap
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from _npukit_bench.case import Workload

Shape = tuple[int, ...]

SIZES = {"1kb": 1 << 10, "64kb": 64 << 10, "4mb": 4 << 20, "256mb": 256 << 20}


@dataclass(frozen=True)
class Kernel:
    call: Callable[..., Any]  # Takes torch.nn.functional, and the operands.
    shapes: Callable[[int], list[Shape]]  # Of the operands, from the number of elements in each large array.
    reads: int = 1  # Large arrays.
    writes: int = 1
    operations: Callable[..., int] | None = None  # From the shapes, where arithmetic is the bound.

    def shapes_for(self, size: int) -> list[Shape]:
        return self.shapes(size // 4 // (self.reads + self.writes))

    def calls(self, size: int) -> int:
        """Enough for a turn to last some tens of milliseconds."""
        seconds = 5e-6 + size / 3e10 + (self.operations(*self.shapes_for(size)) / 1e11 if self.operations else 0)
        return math.ceil(0.05 / seconds)


def rows(count: int) -> Shape:
    width = min(math.isqrt(count), 1000)
    return count // width, width


def square(count: int) -> Shape:
    return math.isqrt(count), math.isqrt(count)


def heads(count: int) -> Shape:
    features = min(math.isqrt(count), 64)
    length = min(count // features, 512)
    return 1, count // features // length, length, features


def filtered(count: int) -> list[Shape]:
    channels = min(round(count ** (1 / 3)), 128)
    side = min(math.isqrt(count // channels), 28)
    return [(count // (channels * side * side), channels, side, side), (channels, channels, 3, 3)]


KERNELS = {
    "pointwise": Kernel(lambda f, a, b: a * b, lambda n: [rows(n)] * 2, reads=2),
    "gelu": Kernel(lambda f, a: f.gelu(a), lambda n: [rows(n)]),
    "broadcast": Kernel(lambda f, a, b: a + b, lambda n: [rows(n), rows(n)[1:]]),
    "transpose": Kernel(lambda f, a: a.t().contiguous(), lambda n: [square(n)]),
    "sum-rows": Kernel(lambda f, a: a.sum(1), lambda n: [rows(n)], writes=0),
    "sum-columns": Kernel(lambda f, a: a.sum(0), lambda n: [rows(n)], writes=0),
    "softmax": Kernel(lambda f, a: a.softmax(1), lambda n: [rows(n)]),
    "layer-norm": Kernel(lambda f, a, b: f.layer_norm(a, b.shape, b, b), lambda n: [rows(n), rows(n)[1:]]),
    "rms-norm": Kernel(lambda f, a, b: f.rms_norm(a, b.shape, b), lambda n: [rows(n), rows(n)[1:]]),
    "attention": Kernel(
        lambda f, q, k, v: f.scaled_dot_product_attention(q, k, v),
        lambda n: [heads(n)] * 3,
        reads=3,
        operations=lambda q, k, v: 4 * math.prod(q) * k[2],
    ),
    "matmul": Kernel(lambda f, a, b: a @ b, lambda n: [square(n)] * 2, reads=2, operations=lambda a, b: 2 * a[0] ** 3),
    "convolution": Kernel(
        lambda f, x, w: f.conv2d(x, w, padding=1), filtered, operations=lambda x, w: 2 * math.prod(x) * math.prod(w[1:])
    ),
}


def workload(device: str, _: str, kernel: Kernel, size: int) -> Workload:
    import torch

    operands, calls = [torch.rand(shape).to(device) for shape in kernel.shapes_for(size)], kernel.calls(size)

    def run(_: None) -> Any:
        for _step in range(calls - 1):
            kernel.call(torch.nn.functional, *operands)
        return kernel.call(torch.nn.functional, *operands).flatten()[-64:]

    return Workload(run, steps=calls)


def huge_array(count: int) -> Any:
    pages = mmap.mmap(-1, 4 * count, mmap.MAP_PRIVATE)
    if hasattr(mmap, "MADV_HUGEPAGE") and Path("/sys/kernel/mm/transparent_hugepage").exists():
        pages.madvise(mmap.MADV_HUGEPAGE)
    array = (ctypes.c_float * count).from_buffer(pages)
    ctypes.memset(array, 0, 4 * count)  # Pages that were never written are all one page.
    return array


def limit(_device: str, _: str, kernel: Kernel, size: int) -> Workload:
    """The kernel's arithmetic on registers, or else its traffic with no arithmetic, shared among the threads."""
    loops = ctypes.CDLL(str(Path(__file__).with_name("libnpukit_limits.so")))
    threads, shapes, calls = int(os.environ["OMP_NUM_THREADS"]), kernel.shapes_for(size), kernel.calls(size)
    if kernel.operations:
        share = ctypes.c_int64(kernel.operations(*shapes) * calls // threads)
        loop, parts = loops.npukit_compute, [[share, ctypes.c_float(0.5)] for _thread in range(threads)]
    else:
        count, used = 64 * math.ceil(math.prod(shapes[0]) / threads / 64), (kernel.writes, 1, kernel.reads > 1)
        arrays = [[huge_array(count) if use else None for use in used] for _thread in range(threads)]
        loop, parts = loops.npukit_move, [[*own, ctypes.c_int64(count), calls] for own in arrays]

    def run(_: None) -> None:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(lambda part: loop(*part), parts))

    return Workload(run, steps=calls)
