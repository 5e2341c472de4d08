"""mode="reduce-overhead": a compiled graph is captured the second time that it meets the same sizes, and replayed."""

import functools
import logging
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import torch

from npukit import _C
from npukit._npu import graphs, streams

log = logging.getLogger("npukit.inductor")

MOST_SIGNATURES = 32
Call = Callable[[list[Any]], Any]


@functools.cache
def pool_of(stream: tuple[int, int]) -> int:
    """It holds only temporaries, so the graphs of one stream can share it."""
    return _C.new_pool()


def capture(call: Call, arguments: list[Any], places: list[int], stream: torch.Stream) -> Call:
    """Gives a function that replays, or else gives None. Nothing runs on the device, so a failure changes nothing."""
    graph, inputs = _C.Graph(), [arguments[place] for place in places]
    with streams.stream(graphs.capture_stream(stream.device_index)):
        graph.begin(pool_of((stream.device_index, stream.stream_id)))
        try:
            results = list(call(list(arguments)))
        finally:
            graph.end()
    slots = [slot for slot, result in enumerate(results) if isinstance(result, torch.Tensor)]
    replayer = _C.Replayer(graph, inputs, [results[slot] for slot in slots])
    constants = [None if slot in slots else result for slot, result in enumerate(results)]

    def replay(arguments: list[Any]) -> Any:
        if (tensors := replayer([arguments[place] for place in places])) is None:
            return None
        arguments.clear()
        outputs = constants.copy()
        for slot, tensor in zip(slots, tensors, strict=True):
            outputs[slot] = tensor
        return outputs

    return replay


class Replaying:
    """Wraps a compiled graph's `call`: captures it when it meets the same sizes again, and from then on replays it."""

    def __init__(self, call: Call, device: int) -> None:
        self.call, self.device = call, device
        self.places: list[int] = []  # Of the arguments that are npu tensors.
        self.others: list[int] | None = None
        self.replays: OrderedDict[tuple[Any, ...], Call | None] = OrderedDict()  # None until its second call.
        self.is_capturable = True

    def __call__(self, arguments: list[Any]) -> Any:
        if self.others is None:
            self.places = [i for i, argument in enumerate(arguments) if getattr(argument, "is_npu", False)]
            self.others = [i for i in range(len(arguments)) if i not in self.places]
        if not self.is_capturable or graphs.is_current_stream_capturing():
            return self.call(arguments)
        stream = torch.accelerator.current_stream(self.device)
        # Guards fix all sizes but those that are arguments. A CPU tensor's values would be frozen into the graph.
        values = (arguments[i] for i in self.others)
        key = (
            stream.stream_id,
            *(repr(value.tolist() if isinstance(value, torch.Tensor) else value) for value in values),
        )
        if key not in self.replays:
            self.replays[key] = None
            if len(self.replays) > MOST_SIGNATURES:
                self.replays.popitem(last=False)
            return self.call(arguments)
        self.replays.move_to_end(key)
        try:
            replay = self.replays[key] = self.replays[key] or capture(self.call, arguments, self.places, stream)
        except RuntimeError as error:
            log.warning("A compiled graph is not replayed: %s", str(error).partition("\n")[0])
            self.is_capturable = False
            return self.call(arguments)
        outputs = replay(arguments)
        return self.call(arguments) if outputs is None else outputs
