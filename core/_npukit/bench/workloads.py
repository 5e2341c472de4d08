"""What is timed. Each function builds its work for a device. Importing this does not import torch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

PROMPT_TOKENS, NEW_TOKENS, ADDITIONS = 256, 32, 100_000
SMALL_OPS, CHAINS = 200, 200


@dataclass(frozen=True)
class Workload:
    """`run` is timed. It takes what `prepare` returns, and gives a tensor to compare the contenders by."""

    run: Callable[[Any], Any]
    prepare: Callable[[], Any] = lambda: None
    trains: bool = False


def language_model(device: str, name: str) -> tuple[Any, Any]:
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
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


def add(device: str, _: str) -> Workload:
    import torch

    a, b = torch.arange(32.0).to(device).chunk(2)

    def run(_: None) -> Any:
        for _step in range(ADDITIONS):
            total = a + b
        return total

    return Workload(run)


def small_ops(device: str, _: str, replays: bool) -> Workload:
    import torch

    x = torch.linspace(0, 1, 16).to(device)

    def chain() -> Any:
        y = x
        for _step in range(SMALL_OPS // 4):
            y = (y * x + x).tanh().neg()
        return y

    if not replays:
        return Workload(lambda _: [chain() for _ in range(CHAINS)][-1])
    npu = torch.get_device_module(device)
    with npu.graph(graph := npu.NPUGraph()):
        result = chain()
    return Workload(lambda _: [graph.replay() or result for _ in range(CHAINS)][-1])


def train(device: str, _: str, dtype: str) -> Workload:
    """A step of distilgpt2 with AdamW, under autocast unless the dtype is float32."""
    import torch

    model, prompt = language_model(device, "distilbert/distilgpt2")
    batch = torch.cat([prompt, prompt.flip(1)]).view(4, 128)
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=1e-5, fused=True)
    scaler = torch.amp.GradScaler(device, init_scale=1024.0, enabled=dtype == "float16")

    def run(_: None) -> Any:
        with torch.autocast(device, getattr(torch, dtype), enabled=dtype != "float32"):
            loss = model(batch, labels=batch).loss
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        return loss.detach()

    return Workload(run, trains=True)


def small_graph(device: str, _: str) -> Workload:
    """A residual, an RMS norm and a gate, on 1.5 MB."""
    import torch

    def function(x: Any, residual: Any, gate: Any, weight: Any) -> Any:
        x = x + residual
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * weight * gate * gate.sigmoid()

    inputs = [torch.randn(shape).to(device) for shape in [(512, 768)] * 3 + [(768,)]]
    return Workload(lambda call: call(*inputs)[-1], lambda: function)


def distilbert(device: str, _: str) -> Workload:
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    model: Any = transformers.AutoModel.from_pretrained("distilbert/distilbert-base-uncased", dtype=torch.float32)
    tokens = torch.randint(1000, 20000, (8, 128)).to(device)
    model.eval().to(device)
    return Workload(lambda call: call(tokens)[0][-1, -1], lambda: model)


def called(device: str, name: str, build: Callable[[str, str], Workload], times: int, compiles: bool) -> Workload:
    """For a workload whose `prepare` gives the function that `run` calls."""
    import torch

    workload = build(device, name)
    function = torch.compile(workload.prepare()) if compiles else workload.prepare()

    def run(_: None) -> Any:
        for _step in range(times):
            output = workload.run(function)
        return output

    return Workload(run)
