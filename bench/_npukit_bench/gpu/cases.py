"""The cases for a GPU, their groups and their goals. A group is meant to take less than eight minutes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from _npukit_bench import small
from _npukit_bench.case import Build, Case, Contender, Workload
from _npukit_bench.gpu import kernels, models, scales
from _npukit_bench.gpu.scales import Scale
from _npukit_bench.models import compiled

# Goals for the peer's time over ours.
EAGER_MEAN_GOAL = 0.9
EAGER_GOAL = 0.7
BANDWIDTH_GOAL = 0.85
INDUCTOR_GOAL = 0.9
FIRST_RESULT_GOAL = 3
REPLAY_GOAL = 2
SMALL_OP_GOAL = 1
# For our peak memory over the peer's.
MEMORY_GOAL = 1.1

# For the norm of the difference between two outputs, over the norm of the peer's.
KERNEL_TOLERANCES = {"float32": 1e-3, "bfloat16": 0.02}
MODEL_TOLERANCE = 0.1

Model = Callable[..., Workload]


def _titles(scale: Scale) -> dict[Model, str]:
    return {
        models.prefill: f"prefill, {scale.llama.batch}x{scale.llama.length}",
        models.decode: f"decode, a token after {scale.llama.length}",
        models.train_llama: f"training Llama, {scale.llama.batch}x{scale.llama.length}",
        models.bert: f"BERT, {scale.bert.batch}x{scale.bert.length}",
        models.resnet: f"ResNet, batch {scale.resnet.batch}",
        models.train_resnet: f"training ResNet, batch {scale.resnet.batch}",
        models.convnext: f"ConvNeXt, batch {scale.convnext.batch}",
    }


def _name_of(model: Model) -> str:
    return model.__name__.replace("_", "-")


@dataclass(frozen=True)
class Suite:
    """All the cases, at one scale and against one device. Their names and their groups' begin with `name`."""

    name: str
    device: str
    scale: Scale
    has_goals: bool

    def groups(self) -> dict[str, dict[str, Case]]:
        """The cases by their names, in groups."""
        single_ops = {
            f"{name}-{size}": self._single_op(name, size)
            for name in kernels.KERNELS
            for size in self.scale.kernel_sizes
        }
        groups = {
            "kernels": {"add": self._small_op()} | single_ops,
            "eager": {_name_of(model): self._eager(model) for model in _titles(self.scale)},
            "compiled": self._all_compiled(models.prefill, models.bert, models.resnet, models.convnext),
            "compiled-training": self._all_compiled(models.train_llama, models.train_resnet),
            "decoding": {"reduce-overhead": self._replayed()} | self._all_compiled(models.decode),
        }
        return {
            f"{self.name}-{group}": {f"{self.name}-{name}": case for name, case in cases.items()}
            for group, cases in groups.items()
        }

    def mean_goals(self) -> dict[tuple[str, str], float | None]:
        """For the geometric mean over a whole group, against one peer."""
        return {(f"{self.name}-eager", self.device): self._goal(EAGER_MEAN_GOAL)}

    def _goal(self, goal: float) -> float | None:
        return goal if self.has_goals else None

    def _case(self, title: str, ours: Build, *peers: Contender, **details: Any) -> Case:
        return Case(title, Contender("npu", "npu", ours), peers, on_gpu=True, **details)

    def _small_op(self) -> Case:
        peer = Contender(self.device, self.device, small.add, self._goal(SMALL_OP_GOAL))
        return self._case(f"add, {small.ELEMENTS} elements", small.add, peer, light=True)

    def _single_op(self, name: str, size_name: str) -> Case:
        kernel = kernels.KERNELS[name]
        size = self.scale.kernel_sizes[size_name]
        build = partial(kernels.workload, kernel=kernel, size=size, scale=self.scale)
        peers = [Contender(self.device, self.device, build)]
        if name in kernels.MEMORY_BOUND and size == max(self.scale.kernel_sizes.values()):
            copy = partial(kernels.copy, size=size, scale=self.scale)
            peers.append(
                Contender(f"{self.device}-copy", self.device, copy, self._goal(BANDWIDTH_GOAL), comparable=False)
            )
        title = f"{name.removesuffix('-float32')}, {kernel.dtype}, {size_name[:-2]} {size_name[-2:].upper()}"
        return self._case(title, build, *peers, light=True, tolerance=KERNEL_TOLERANCES[kernel.dtype])

    def _eager(self, model: Model) -> Case:
        build = partial(model, scale=self.scale)
        return self._case(
            _titles(self.scale)[model],
            build,
            Contender(self.device, self.device, build, self._goal(EAGER_GOAL)),
            tolerance=MODEL_TOLERANCE,
            memory_goal=self._goal(MEMORY_GOAL),
            component="amp" if model is models.train_resnet else None,
        )

    def _compiled(self, model: Model) -> Case:
        build = partial(model, scale=self.scale, wrap=compiled)
        return self._case(
            f"compiled {_titles(self.scale)[model]}",
            build,
            Contender("inductor", self.device, build, self._goal(INDUCTOR_GOAL)),
            tolerance=MODEL_TOLERANCE,
            memory_goal=self._goal(MEMORY_GOAL),
            first_goal=self._goal(FIRST_RESULT_GOAL),
            component="inductor",
        )

    def _all_compiled(self, *chosen: Model) -> dict[str, Case]:
        return {f"compiled-{_name_of(model)}": self._compiled(model) for model in chosen}

    def _replayed(self) -> Case:
        eager = partial(models.decode, scale=self.scale)
        return self._case(
            "decode with reduce-overhead",
            partial(eager, wrap=models.replayed),
            Contender(self.device, self.device, eager, self._goal(REPLAY_GOAL)),
            tolerance=MODEL_TOLERANCE,
            component="inductor",
        )


GPU = Suite("gpu", "cuda", scales.FULL, has_goals=True)
# It runs the same code where there is no GPU, and its figures mean nothing.
REHEARSAL = Suite("rehearsal", "cpu", scales.TINY, has_goals=False)
