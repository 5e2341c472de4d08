"""Decides which of Inductor's loops fuse, and writes a launch for each group."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch._inductor import ir
from torch._inductor.codegen.common import BackendFeature, Kernel
from torch._inductor.scheduler import BaseScheduling
from torch._inductor.utils import get_fused_kernel_name, sympy_product
from torch._inductor.virtualized import V
from torch.utils._ordered_set import OrderedSet
from torch.utils._sympy.functions import FloorDiv, ModularIndexing

from _npukit import vm
from npukit.inductor import _encoding, _policy, _wrapper
from npukit.inductor._emitting import Emitted
from npukit.inductor._loops import Loops, UnfusableError
from npukit.inductor._space import Expr, Space

# Well below a program's limit: each is a stream through memory, and a register.
MOST_BUFFERS = 32
LONGEST_NAME = 60


def _orders_its_elements(node: Any) -> bool:
    """An arg-reduction over several dimensions counts in their order, which Inductor's own loop has lost."""
    data = node.node.data
    return str(data.get_reduction_type()).startswith("arg") and len(data.get_reduction_size()) > 1


def _loop_of(node: Any) -> tuple[Sequence[Expr], Sequence[Expr], Any]:
    """The parallel sizes, the reduced sizes and the body."""
    sizes, body = node.node.get_default_sizes_body()[:2] if _orders_its_elements(node) else (node._sizes, node._body)
    return sizes[0], sizes[1], body


def _common_space(nodes: Sequence[Any]) -> Space | None:
    loops = [_loop_of(node) for node in nodes]
    space = Space(*next((loop for loop in loops if loop[1]), loops[0])[:2])
    return space if all(space.fit([*parallel, *reduced]) is not None for parallel, reduced, _ in loops) else None


def _translate(nodes: Sequence[Any]) -> tuple[Space, Loops]:
    if (space := _common_space(nodes)) is None:
        raise UnfusableError
    bodies = [(body, [*parallel, *reduced]) for parallel, reduced, body in map(_loop_of, nodes)]
    for body, sizes in bodies:
        tangled = [name for name, index in body.indexing_exprs.items() if index.has(FloorDiv, ModularIndexing)]
        for name in tangled:
            while space.untangle(body.indexing_from_args([space.indices(sizes)])[name]):
                pass
    loops = Loops(space, nodes[0].get_device())
    for body, sizes in bodies:
        loops.add_body(body, sizes)
    return space, loops


def _tuple(items: Sequence[Any]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def _define(nodes: Sequence[Any], emitted: Emitted, obstacle: str | None) -> str:
    """Defines what runs the group's program in the generated code, and gives its name there."""
    device = nodes[0].get_device()
    name = re.sub(r"\W", "_", get_fused_kernel_name(nodes, "original_aten"))[:LONGEST_NAME].rstrip("_")
    if name == "fused":
        name = "fused_copy"
    is_wanted = device.type == "npu" and _policy.fuses()
    maker = "program" if is_wanted and not obstacle else "unfused"

    lines = [f"{name!r}, {str(device)!r},"]
    lines += [f"# {line}" for line in str(emitted.program).splitlines()]
    lines.append(f"{_encoding.encode(emitted.program)!r},")
    if emitted.messages:
        lines.append(f"messages={emitted.messages!r},")
    if is_wanted and obstacle:
        lines.append(f"reason={obstacle!r},")
    if emitted.functions and maker == "unfused":
        lines.append(f"functions={emitted.functions!r},")
    arguments = "".join(f"    {line}\n" for line in lines)
    return _wrapper.define(name, f"{maker}(\n{arguments})")


def _never_invert(node1: Any, node2: Any) -> int:
    """To fuse more, Inductor would invert indices that have no inverse, such as those of `repeat`."""
    return -1


class Scheduling(BaseScheduling):
    """The backend that Inductor's scheduler asks what may fuse, and has write each group of loops."""

    def __init__(self, scheduler: Any) -> None:
        super().__init__(scheduler)
        if scheduler:
            scheduler.shared_data_after_inverting_indexing = _never_invert

    def get_backend_features(self, device: torch.device) -> OrderedSet[BackendFeature]:
        return OrderedSet([BackendFeature.REDUCE_TO_SINGLE_ELEMENT, BackendFeature.INPLACE_BUFFERS])

    def group_fn(self, sizes: Any) -> Any:
        return tuple(V.graph.sizevars.simplify(sympy_product(part)) for part in sizes)

    def can_fuse_vertical(self, node1: Any, node2: Any) -> bool:
        nodes = [*node1.get_nodes(), *node2.get_nodes()]
        # A scatter's writes may collide, so a driver would run all that is fused with it slowly too.
        if any(isinstance(node.node.data, ir.Scatter) or _orders_its_elements(node) for node in nodes):
            return False
        if len({node.group for node in nodes if node.is_reduction()}) > 1 or node1.get_device().type != "npu":
            return False
        few = len(node1.used_buffer_names() | node2.used_buffer_names()) <= MOST_BUFFERS
        return few and _policy.fuses() and _common_space(nodes) is not None

    can_fuse_horizontal = can_fuse_vertical

    def codegen_node(self, node: Any) -> None:
        if not self._try_launch(node.get_nodes()):
            for part in node.get_nodes():
                self._try_launch([part])
        self.free_buffers_in_scheduler()

    def _try_launch(self, nodes: Sequence[Any]) -> bool:
        """One loop always succeeds, if only as separate ops."""
        assert self.scheduler
        try:
            space, loops = _translate(nodes)
        except (UnfusableError, vm.CapacityError):
            if len(nodes) == 1:
                raise
            return False
        names = OrderedSet(node.get_name() for node in nodes)
        local = {name for name in loops.written() if self.scheduler.can_buffer_be_removed_through_fusion(name, names)}
        local = {name for name in local if isinstance(V.graph.get_buffer(name).get_output_spec(), ir.FixedLayout)}
        emitted = loops.finish(local)
        obstacle = emitted.obstacle(len(space.sizes))
        if obstacle and len(nodes) > 1:
            return False
        V.graph.removed_buffers |= OrderedSet(local)
        kernel: Any = Kernel()
        with V.set_kernel_handler(kernel):
            for node in nodes:
                node.decide_inplace_update()
                node.mark_run()
        if emitted.program.instructions():
            # An input whose memory an output takes over now goes by that one's name.
            renamed = {old: new for new, old in kernel.inplace_update_buffers.items()}
            self._write_call(_define(nodes, emitted, obstacle), space, emitted, renamed)
        return True

    def _write_call(self, function: str, space: Space, emitted: Emitted, renamed: dict[str, str]) -> None:
        wrapper: Any = V.graph.wrapper_code

        def current(buffer: str) -> str:
            return current(renamed[buffer]) if buffer in renamed else buffer

        def numbers(exprs: Sequence[Expr]) -> str:
            return _tuple([wrapper.codegen_sizevar(expr) for expr in exprs])

        call = [
            _tuple([current(buffer) for buffer, _ in emitted.buffers]),
            numbers(space.sizes[: space.parallel_rank]),
            numbers(space.sizes[space.parallel_rank :]),
            _tuple([numbers(steps) for steps in emitted.maps]),
            _tuple([source for source, _ in emitted.scalars]),
        ]
        wrapper.writeline(f"{function}({', '.join(call)})")

    def codegen_sync(self) -> None:
        V.graph.wrapper_code.writeline(V.graph.device_ops.synchronize())

    def flush(self) -> None:
        pass
