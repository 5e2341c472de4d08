"""The cases, their groups and their goals."""

from dataclasses import replace
from functools import partial
from typing import Any

from _npukit_bench import all_reduce, kernels, models, small
from _npukit_bench.case import Build, Case, Contender

# With these, glibc keeps what is freed, and the CPU backend does not page-fault.
TUNED_MALLOC = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40), "MALLOC_TOP_PAD_": str(64 << 20)}
AVX2 = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}

# Each has a title, a workload, and what else its cases need. Dropout and bfloat16 make results differ.
TRAINING: dict[str, Any] = {"memory_goal": 1.2, "tolerance": 0.02}
# Without AVX-512 the CPU backend multiplies bfloat16 in a reference loop, for minutes a step.
BFLOAT16: dict[str, Any] = {"cpu_flag": "avx512bw"}
MODELS: dict[str, tuple[str, Any, dict[str, Any]]] = {
    "prefill": (f"prefill, {models.PROMPT_TOKENS} tokens", models.prefill, {}),
    "decode": (f"decode, a token after {models.PROMPT_TOKENS}", models.decode, {}),
    "distilbert": ("DistilBERT, 8x128", models.distilbert, {}),
    "distilbert-bfloat16": (
        "DistilBERT, bfloat16",
        partial(models.distilbert, dtype="bfloat16"),
        BFLOAT16 | {"tolerance": 0.1},
    ),
    "resnet": ("ResNet-50, batch 8", models.resnet, {}),
    "train-resnet": ("training ResNet-50, batch 4", models.train_resnet, TRAINING),
    "train-gpt2": ("training distilgpt2, 4x128", models.train_gpt2, TRAINING),
    "train-gpt2-bfloat16": (
        "training distilgpt2, bfloat16",
        partial(models.train_gpt2, dtype="bfloat16"),
        TRAINING | BFLOAT16 | {"component": "amp"},
    ),
}


def against_the_cpu(title: str, build: Build, goal: float | None = 1, **details: Any) -> Case:
    return Case(title, Contender("npu", "npu", build), (Contender("cpu", "cpu", build, goal),), **details)


def eager_model(title: str, build: Build, details: dict[str, Any]) -> Case:
    case = against_the_cpu(title, build, **details)
    return replace(case, peers=(*case.peers, Contender("tuned-malloc", "cpu", build, environment=TUNED_MALLOC)))


def compiled(title: str, build: Any, details: dict[str, Any], goal: float = 0.95) -> Case:
    compiling = partial(build, wrap=models.compiled)
    peers = [
        Contender("inductor", "cpu", compiling, goal),
        Contender("eager", "npu", partial(build, wrap=models.eager), 1),
    ]
    if build in (models.distilbert, models.resnet):
        exported = partial(build, wrap=models.onnx_runtime)
        peers.append(Contender("onnxruntime", "cpu", exported, 1, modules=("onnx", "onnxruntime")))
    details = details | {"component": "inductor", "memory_goal": None}
    return Case(f"compiled {title}", Contender("npu", "npu", compiling), tuple(peers), **details)


def first_call(title: str, build: Any) -> Case:
    case = compiled(title, build, {"cold": True}, goal=3)
    return replace(case, title=f"compiling {title}, first call", peers=case.peers[:1])


def kernel(name: str, size_name: str) -> Case:
    kind, size = kernels.KERNELS[name], kernels.SIZES[size_name]
    goal = 0.85 if name == "matmul" else None if kind.operations else 0.8
    limit = Contender(
        "peak" if kind.operations else "bandwidth",
        "cpu",
        partial(kernels.limit, kernel=kind, size=size),
        goal if size == max(kernels.SIZES.values()) else None,
        comparable=False,
    )
    build = partial(kernels.workload, kernel=kind, size=size)
    case = against_the_cpu(f"{name}, {size_name[:-2]} {size_name[-2:].upper()}", build, None, light=True)
    return replace(case, peers=(*case.peers, limit))


def ten_times(what: str, batch: int, length: int) -> Case:
    peer = Contender("a tenth", "npu", partial(models.scaled, batch=1, length=128), 1, comparable=False)
    ours = Contender("npu", "npu", partial(models.scaled, batch=batch, length=length))
    return Case(f"ten times the {what}, per 2 GFLOP", ours, (peer,), memory_goal=10)


def against_ourselves(title: str, peer: str, goal: float, theirs: Build, ours: Build, **details: Any) -> Case:
    return Case(title, Contender("npu", "npu", ours), (Contender(peer, "npu", theirs, goal),), **details)


def mixed_precision(title: str, goal: float, dtype: str, **details: Any) -> Case:
    ours = partial(models.train_gpt2, dtype=dtype)
    return against_ourselves(
        title, "float32", goal, models.train_gpt2, ours, tolerance=0.02, component="amp", **details
    )


def collective(title: str, size: int, times: int) -> Case:
    build = partial(all_reduce.workload, size=size, times=times)
    peers = (Contender("gloo", "cpu", build, 2),)
    return Case(f"all_reduce, {title}, 2 ranks", Contender("npu", "npu", build), peers, component="distributed")


CONDITIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "avx2": ("AVX2 alone", {"environment": AVX2}),
    "one-thread": ("one thread", {"environment": {"OMP_NUM_THREADS": "1", "NPUKIT_NUM_THREADS": "1"}}),
    "neighbour": ("a busy neighbour", {"neighbour": True}),
}

GROUPS = {
    "models": {name: eager_model(*model) for name, model in MODELS.items()},
    "compiled": {f"compiled-{name}": compiled(*model) for name, model in MODELS.items()},
    "families": {
        family.lower(): against_the_cpu(
            f"{family}, 4 images of {side}", partial(models.classifier, family=family, side=side)
        )
        for family, side in {"ConvNext": 224, "MobileNetV2": 199, "Swin": 224, "ViT": 224}.items()
    },
    "kernels": {f"{name}-{size}": kernel(name, size) for name in kernels.KERNELS for size in kernels.SIZES},
    "conditions": {
        f"{name}-{condition}": against_the_cpu(f"{name}, {title}", MODELS[name][1], **details)
        for condition, (title, details) in CONDITIONS.items()
        for name in ("prefill", "decode", "resnet")
    },
    "scaling": {"long-batch": ten_times("batch", 10, 128), "long-sequence": ten_times("sequence", 1, 1280)},
    "overhead": {
        "add": against_the_cpu("add, 16 elements", small.add),
        "replay": against_ourselves(
            f"replaying {small.SMALL_OPS} small ops",
            "eager",
            3,
            partial(small.small_ops, replays=False),
            partial(small.small_ops, replays=True),
        ),
        "sanitizer": Case(
            "training under the race detector",
            Contender("npu", "npu", models.train_gpt2, environment={"NPUKIT_SANITIZER": "1"}),
            (Contender("plain", "npu", models.train_gpt2, 1 / 2),),
        ),
        "compiled-graph": compiled("graph, 1.5 MB", small.graph, {}, goal=1),
        "compile-graph": first_call("a graph", partial(small.graph, calls=1)),
        "compile-distilbert": first_call("DistilBERT", models.distilbert),
    },
    "precision": {
        "bfloat16": mixed_precision("training in bfloat16", 1.5, "bfloat16", cpu_flag="avx512_bf16"),
        "bfloat16-avx2": mixed_precision("training in bfloat16, AVX2", 1 / 1.3, "bfloat16", environment=AVX2),
        "float16": mixed_precision("training in float16", 1 / 1.3, "float16"),
    },
    "collectives": {
        "all-reduce-4kb": collective("4 KB", 4 << 10, 100),
        "all-reduce-1mb": collective("1 MB", 1 << 20, 100),
        "all-reduce-64mb": collective("64 MB", 64 << 20, 4),
    },
}
CASES = {name: case for group in GROUPS.values() for name, case in group.items()}

# For the geometric mean over a whole group, against one peer.
MEAN_GOALS = {("models", "cpu"): 1.5, ("models", "tuned-malloc"): 1.3, ("compiled", "inductor"): 1.2}
