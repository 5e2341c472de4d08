"""Graphs: work that is captured once, and replayed with no Python and no dispatcher."""

import functools
import os
from contextlib import ExitStack

import torch

from _npukit import runtime
from npukit import _C
from npukit._npu import devices, memory, streams

__all__ = ["NPUGraph", "graph", "graph_pool_handle", "is_current_stream_capturing"]

Pool = tuple[int, int]
MODES = ("global", "thread_local", "relaxed")


def is_current_stream_capturing() -> bool:
    return runtime.is_capturing()


def graph_pool_handle() -> Pool:
    """A pool for graphs to share. They must then be replayed one at a time, in the order of their capture."""
    return 0, _C.new_pool()


class NPUGraph:
    """Nothing runs during a capture. A replay uses the same memory and the same numbers, but for random ones."""

    def __init__(self, keep_graph: bool = False) -> None:
        self._graph = _C.Graph()

    def capture_begin(self, pool: Pool | None = None, capture_error_mode: str = "global") -> None:
        """On the current stream. The modes are all the same here: a call is refused if it meets a capturing stream."""
        if capture_error_mode not in MODES:
            raise ValueError(f"capture_error_mode is {capture_error_mode!r}. Choose {', '.join(MODES)}.")
        self._graph.begin(pool[1] if pool else 0)

    def capture_end(self) -> None:
        self._graph.end()

    def instantiate(self) -> None:
        self._graph.pool()  # It is ready as soon as it is captured.

    def replay(self) -> None:
        self._graph.replay()

    def reset(self) -> None:
        self._graph.reset()

    def pool(self) -> Pool:
        return self._graph.pool()

    def enable_debug_mode(self) -> None:
        """Every graph can be dumped."""

    def debug_dump(self, debug_path: str | os.PathLike[str]) -> None:
        """Writes each step's name, and its program."""
        self._graph.dump(os.fspath(debug_path))


@functools.cache
def capture_stream(device: int) -> streams.Stream:
    """One for all captures, since a pool's blocks are reused only on their own stream. `Stream()` never gives it."""
    return streams._with_id(streams.default_stream(device), runtime.acquire_stream(device))


class graph:  # noqa: N801
    """A context whose work is captured into `npu_graph`. After an error, the graph is left empty."""

    def __init__(
        self,
        npu_graph: NPUGraph,
        pool: Pool | None = None,
        stream: torch.Stream | None = None,
        capture_error_mode: str = "global",
    ) -> None:
        self.npu_graph, self.pool, self.capture_error_mode = npu_graph, pool, capture_error_mode
        self.capture_stream = stream or capture_stream(devices.current_device())

    def __enter__(self) -> None:
        devices.synchronize(self.capture_stream.device)
        memory.empty_cache()  # Of the pools of graphs that are gone, too.
        with ExitStack() as stack:
            stack.enter_context(streams.stream(self.capture_stream))
            self.npu_graph.capture_begin(self.pool, self.capture_error_mode)
            self._leave = stack.pop_all()

    def __exit__(self, kind: type | None, *exception: object) -> None:
        with self._leave:
            self.npu_graph.reset() if kind else self.npu_graph.capture_end()
