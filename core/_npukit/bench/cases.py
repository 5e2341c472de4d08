"""The cases, and their goals. Importing this does not import torch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

PROMPT_TOKENS, NEW_TOKENS, ADDITIONS = 256, 32, 100_000


@dataclass(frozen=True)
class Workload:
    """`run` is timed. It takes what `prepare` returns, and gives a tensor to compare the devices by."""

    run: Callable[[Any], Any]
    prepare: Callable[[], Any] = lambda: None


@dataclass(frozen=True)
class Case:
    title: str
    goal: float  # The CPU's time over ours.
    steps: int  # Times are for one.
    build: Callable[[str, str], Workload]


def language_model(device: str, name: str) -> tuple[Any, Any]:
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    prompt = torch.randint(model.config.vocab_size, (1, PROMPT_TOKENS), generator=torch.Generator().manual_seed(0))
    return model.eval().to(device), prompt.to(device)


def prefill(device: str, name: str) -> Workload:
    model, prompt = language_model(device, name)
    return Workload(lambda _: model(prompt).logits[0, -1])


def decode(device: str, name: str) -> Workload:
    model, prompt = language_model(device, name)

    def run(output: Any) -> Any:
        cache = "cache" if "cache" in output else "past_key_values"  # transformers has renamed it.
        for _ in range(NEW_TOKENS):
            token = output.logits[:, -1:].argmax(-1)
            token.item()  # As generation does, to see whether it is over.
            output = model(token, **{cache: output[cache]})
        return output.logits[0, -1]

    return Workload(run, lambda: model(prompt))


def add(device: str, name: str) -> Workload:
    import torch

    a, b = torch.arange(32.0).to(device).chunk(2)

    def run(_: None) -> Any:
        for _step in range(ADDITIONS):
            total = a + b
        return total

    return Workload(run)


CASES = {
    "prefill": Case(f"prefill, {PROMPT_TOKENS} tokens", 1.2, 1, prefill),
    "decode": Case(f"decode, a token after {PROMPT_TOKENS}", 1.2, NEW_TOKENS, decode),
    "add": Case("add, 16 elements", 1 / 1.5, ADDITIONS, add),
}
