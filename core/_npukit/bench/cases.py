"""The cases, and their goals."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from _npukit.bench import all_reduce, workloads
from _npukit.bench.workloads import ADDITIONS, NEW_TOKENS, PROMPT_TOKENS, Workload

Build = Callable[[str, str], Workload]  # From a device and the name of a model.


@dataclass(frozen=True)
class Contender:
    name: str
    device: str
    build: Build
    environment: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Case:
    title: str
    goal: float  # The peer's time over ours.
    peer: Contender
    ours: Contender
    steps: int = 1  # Times are for one.
    tolerance: float = 1e-3
    component: str | None = None  # Besides core.
    cpu_flag: str | None = None  # What the goal asks of the CPU.
    cold: bool = False  # Each turn is the first in a new process. Every process starts with empty caches.
    environment: Mapping[str, str] = field(default_factory=dict)


def against_the_cpu(title: str, goal: float, build: Build, steps: int = 1) -> Case:
    return Case(title, goal, Contender("cpu", "cpu", build), Contender("npu", "npu", build), steps)


def mixed_precision(title: str, goal: float, dtype: str, cpu_flag: str | None = None, **environment: str) -> Case:
    peer, ours = (Contender(name, "npu", partial(workloads.train, dtype=name)) for name in ("float32", dtype))
    return Case(title, goal, peer, ours, tolerance=0.02, component="amp", cpu_flag=cpu_flag, environment=environment)


def compiled(title: str, build: Build, times: int) -> dict[str, Case]:
    """Against Inductor for the CPU, and against our eager mode."""

    def contender(name: str, device: str, times: int = times) -> Contender:
        return Contender(name, device, partial(workloads.called, build=build, times=times, compiles=name != "eager"))

    case, ours = partial(Case, component="inductor"), contender("npu", "npu")
    first = contender("inductor", "cpu", 1), contender("npu", "npu", 1)
    return {
        f"compile-{title.lower()}": case(f"compiling {title}, first call", 3, *first, cold=True),
        f"compiled-{title.lower()}": case(f"compiled {title}", 1, contender("inductor", "cpu"), ours, times),
        f"fusion-{title.lower()}": case(f"compiled {title}", 1, contender("eager", "npu"), ours, times),
    }


def collective(title: str, size: int, times: int) -> Case:
    build = partial(all_reduce.workload, size=size, times=times)
    peer, ours = Contender("gloo", "cpu", build), Contender("npu", "npu", build)
    return Case(f"all_reduce, {title}, 2 ranks", 2, peer, ours, times, component="distributed")


CASES = {
    "prefill": against_the_cpu(f"prefill, {PROMPT_TOKENS} tokens", 1.2, workloads.prefill),
    "decode": against_the_cpu(f"decode, a token after {PROMPT_TOKENS}", 1.2, workloads.decode, NEW_TOKENS),
    "add": against_the_cpu("add, 16 elements", 1 / 1.5, workloads.add, ADDITIONS),
    "replay": Case(
        f"replaying {workloads.SMALL_OPS} small ops",
        3,
        Contender("eager", "npu", partial(workloads.small_ops, replays=False)),
        Contender("graph", "npu", partial(workloads.small_ops, replays=True)),
        workloads.CHAINS,
    ),
    "sanitizer": Case(
        "training under the race detector",
        1 / 2,
        Contender("plain", "npu", partial(workloads.train, dtype="float32")),
        Contender("sanitizer", "npu", partial(workloads.train, dtype="float32"), {"NPUKIT_SANITIZER": "1"}),
        component="amp",
    ),
    "bfloat16": mixed_precision("training in bfloat16", 1.5, "bfloat16", cpu_flag="avx512_bf16"),
    "bfloat16-avx2": mixed_precision("training in bfloat16, AVX2", 1 / 1.3, "bfloat16", ONEDNN_MAX_CPU_ISA="AVX2"),
    "float16": mixed_precision("training in float16", 1 / 1.3, "float16"),
    **compiled("graph", workloads.small_graph, 200),
    **compiled("DistilBERT", workloads.distilbert, 1),
    "all-reduce-4kb": collective("4 KB", 4 << 10, 100),
    "all-reduce-1mb": collective("1 MB", 1 << 20, 100),
    "all-reduce-64mb": collective("64 MB", 64 << 20, 4),
}
