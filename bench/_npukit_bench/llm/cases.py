"""The cases of `npukit bench llm`, and their goals."""

from functools import partial

from _npukit_bench import models
from _npukit_bench.case import Case, Contender
from _npukit_bench.llm import llama_cpp_side, torch_side, weights

ROUTES = {16: "bfloat16", 8: "int8", 4: "int4"}
# For logits of deviation 1. With 4 bits, the sides' different roundings leave nothing to compare.
TOLERANCES = {16: 0.5, 8: 1.0}
# Without AVX-512, the CPU backend takes minutes over a long prompt in bf16.
SHORT_PROMPT = 16
REQUESTS = 8
SERVING_GOAL = 4
MEMORY_GOAL = 1.2


def _decoding(bits: int, model: str | None = None, memory_goal: float | None = None) -> Case:
    theirs = partial(llama_cpp_side.decode, bits=bits, model=model)
    ours = partial(torch_side.decode, route=ROUTES[bits], model=model)
    peers = (
        Contender("llama.cpp", "cpu", theirs, goal=1, comparable=bits in TOLERANCES),
        Contender("compiled", "npu", partial(ours, mode="reduce-overhead")),
    )
    return Case(
        f"captured decode, {bits} bits" + (", 1.1B weights" if model else ""),
        Contender("npu", "npu", partial(ours, mode="captured")),
        peers,
        TOLERANCES.get(bits, TOLERANCES[16]),
        memory_goal,
        component="inductor",
    )


def _prefill(bits: int) -> Case:
    theirs = partial(llama_cpp_side.prefill, bits=bits)
    return Case(
        f"prefill, {bits} bits, {models.PROMPT_TOKENS} tokens",
        Contender("npu", "npu", partial(torch_side.prefill, route=ROUTES[bits])),
        (Contender("llama.cpp", "cpu", theirs, goal=1, comparable=bits in TOLERANCES),),
        TOLERANCES.get(bits, 0),
    )


def _eager(route: str) -> Case:
    decode = partial(torch_side.decode, prompt_tokens=SHORT_PROMPT)
    peers = [Contender("bfloat16", "npu", partial(decode, route="bfloat16"), goal=1, comparable=False)]
    if route != "int4":  # torchao has this format only for accelerators.
        peers.append(Contender("cpu", "cpu", partial(decode, route=route), goal=1, comparable=False))
    return Case(f"eager decode, {route}", Contender("npu", "npu", partial(decode, route=route)), tuple(peers))


def _serving() -> Case:
    serve = partial(torch_side.serve, route="int8")
    alone = Contender("one request", "npu", partial(serve, requests=1), SERVING_GOAL, comparable=False)
    ours = Contender("npu", "npu", partial(serve, requests=REQUESTS))
    return Case(f"{REQUESTS} concurrent requests, int8", ours, (alone,))


LLM_GROUPS = {
    "llm": {
        **{f"llm-decode-{bits}": _decoding(bits) for bits in ROUTES},
        **{f"llm-prefill-{bits}": _prefill(bits) for bits in ROUTES},
        **{f"llm-eager-{route}": _eager(route) for route in ("int8", "dynamic", "int4", *torch_side.BITSANDBYTES)},
        "llm-large": _decoding(4, weights.LARGE, MEMORY_GOAL),
        "llm-serving": _serving(),
    }
}
