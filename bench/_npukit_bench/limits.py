"""The most that this machine could do on a kernel's work, measured with the bare loops of limits.cc."""

import ctypes
import math
import mmap
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from _npukit_bench.case import FLOAT32_BYTES, Workload
from _npukit_bench.kernels import Kernel

LIBRARY = Path(__file__).with_name("libnpukit_limits.so")
ELEMENTS_PER_ITERATION = 64  # Of the widest version of `npukit_move`, which has no loop for a tail.
FMA_FACTOR = 0.5  # Below 1, so that the accumulators stay finite.


def _huge_page_array(count: int) -> Any:
    size = FLOAT32_BYTES * count
    pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    if hasattr(mmap, "MADV_HUGEPAGE") and Path("/sys/kernel/mm/transparent_hugepage").exists():
        pages.madvise(mmap.MADV_HUGEPAGE)
    array = (ctypes.c_float * count).from_buffer(pages)
    ctypes.memset(array, 0, size)  # Pages that were never written are all one page.
    return array


def _compute_arguments(kernel: Kernel, size: int, threads: int) -> list[Any]:
    """For one thread's call of `npukit_compute`."""
    operations = kernel.operation_count(size) * kernel.calls(size) // threads
    return [ctypes.c_int64(operations), ctypes.c_float(FMA_FACTOR)]


def _move_arguments(kernel: Kernel, size: int, threads: int) -> list[Any]:
    """For one thread's call of `npukit_move`, with arrays of its own."""
    share = math.prod(kernel.shapes_for(size)[0]) / threads
    count = ELEMENTS_PER_ITERATION * math.ceil(share / ELEMENTS_PER_ITERATION)
    output = _huge_page_array(count) if kernel.writes else None
    first_input = _huge_page_array(count)
    second_input = _huge_page_array(count) if kernel.reads > 1 else None
    return [output, first_input, second_input, ctypes.c_int64(count), kernel.calls(size)]


def workload(_device: str, _: str, kernel: Kernel, size: int) -> Workload:
    """The kernel's arithmetic on registers, or else its traffic with no arithmetic, shared among the threads."""
    library = ctypes.CDLL(str(LIBRARY))
    threads = int(os.environ["OMP_NUM_THREADS"])
    if kernel.operations:
        loop = library.npukit_compute
        shares = [_compute_arguments(kernel, size, threads) for _thread in range(threads)]
    else:
        loop = library.npukit_move
        shares = [_move_arguments(kernel, size, threads) for _thread in range(threads)]

    def run(_: None) -> None:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(lambda arguments: loop(*arguments), shares))

    return Workload(run, steps=kernel.calls(size))
