"""Whole models. `wrap` turns a model into what is called: itself, or something compiled from it."""

import io
import warnings
from collections.abc import Callable
from typing import Any

from _npukit_bench.case import Workload

PROMPT_TOKENS, NEW_TOKENS = 256, 32

Wrap = Callable[[Any, Any], Any]  # From a model and an input.


def eager(model: Any, _: Any) -> Any:
    return model


def compiled(model: Any, _: Any) -> Any:
    import torch

    return torch.compile(model)


def onnx_runtime(model: Any, example: Any) -> Any:
    import onnxruntime
    import torch

    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, (example,), file := io.BytesIO(), input_names=["x"], dynamo=False)  # type: ignore[arg-type]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Its threads would spin through the next contender's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(file.getvalue(), options, providers=["CPUExecutionProvider"])
    return lambda x: [torch.from_numpy(output) for output in session.run(None, {"x": x.numpy()})]


def library() -> Any:
    import transformers

    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    return transformers


def pretrained(kind: str, name: str, device: str, dtype: str = "float32") -> Any:
    return getattr(library(), f"AutoModel{kind}").from_pretrained(name, dtype=dtype).eval().to(device)


def tokens(model: Any, *shape: int) -> Any:
    import torch

    return torch.randint(model.config.vocab_size, shape, generator=torch.Generator().manual_seed(0)).to(model.device)


def images(model: Any, count: int, side: int) -> Any:
    import torch

    return torch.randn(count, 3, side, side, generator=torch.Generator().manual_seed(0)).to(model.device)


def inference(model: Any, x: Any, wrap: Wrap) -> Workload:
    call = wrap(model, x)
    return Workload(lambda _: call(x)[0].flatten(end_dim=-2)[-1])


def prefill(device: str, name: str, wrap: Wrap = eager) -> Workload:
    model = pretrained("ForCausalLM", name, device)
    return inference(model, tokens(model, 1, PROMPT_TOKENS), wrap)


def decode(device: str, name: str, wrap: Wrap = eager) -> Workload:
    model = pretrained("ForCausalLM", name, device)
    call = wrap(model, prompt := tokens(model, 1, PROMPT_TOKENS))

    def run(output: Any) -> Any:
        cache = "cache" if "cache" in output else "past_key_values"  # transformers has renamed it.
        for _ in range(NEW_TOKENS):
            token = output.logits[:, -1:].argmax(-1)
            token.item()  # As generation does, to see whether it is over.
            output = call(token, **{cache: output[cache]})
        return output.logits[0, -1]

    return Workload(run, lambda: model(prompt), steps=NEW_TOKENS)


def distilbert(device: str, _: str, wrap: Wrap = eager, dtype: str = "float32") -> Workload:
    model = pretrained("", "distilbert/distilbert-base-uncased", device, dtype)
    return inference(model, tokens(model, 8, 128), wrap)


def resnet(device: str, _: str, wrap: Wrap = eager) -> Workload:
    model = pretrained("ForImageClassification", "microsoft/resnet-50", device)
    return inference(model, images(model, 8, 224), wrap)


def classifier(device: str, _: str, family: str, side: int) -> Workload:
    """With the library's default sizes, and random weights."""
    config = getattr(library(), f"{family}Config")(num_labels=100)
    model = library().AutoModelForImageClassification.from_config(config).eval().to(device)
    return inference(model, images(model, 4, side), eager)


def training(call: Any, x: Any, labels: Any, optimizer: Any, dtype: str) -> Workload:
    """A step, under autocast unless the dtype is float32."""
    import torch

    scaler = torch.amp.GradScaler(x.device.type, init_scale=1024.0, enabled=dtype == "float16")

    def run(_: None) -> Any:
        with torch.autocast(x.device.type, getattr(torch, dtype)) if dtype != "float32" else torch.enable_grad():
            loss = call(x, labels=labels).loss
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        return loss.detach()

    return Workload(run, trains=True)


def train_resnet(device: str, _: str, wrap: Wrap = eager) -> Workload:
    import torch

    model = pretrained("ForImageClassification", "microsoft/resnet-50", device).train()
    batch, optimizer = images(model, 4, 224), torch.optim.SGD(model.parameters(), lr=1e-6, momentum=0.9)
    return training(wrap(model, batch), batch, torch.arange(4).to(device), optimizer, "float32")


def train_gpt2(device: str, _: str, wrap: Wrap = eager, dtype: str = "float32") -> Workload:
    import torch

    model = pretrained("ForCausalLM", "distilbert/distilgpt2", device).train()
    batch, optimizer = tokens(model, 4, 128), torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    return training(wrap(model, batch), batch, batch, optimizer, dtype)


def scaled(device: str, name: str, batch: int, length: int) -> Workload:
    """The body of the language model. A step is a billion of its multiplications."""
    model = pretrained("", name, device)
    config, x = model.config, tokens(model, batch, length)
    weights = model.num_parameters(exclude_embeddings=True)
    causal_attention = config.num_hidden_layers * config.hidden_size * length
    return Workload(lambda _: model(x)[0][-1, -1], steps=batch * length * (weights + causal_attention) / 1e9)
