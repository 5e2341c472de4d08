"""Whole models. `wrap` turns a model into what is called: itself, or something compiled from it."""

import io
import warnings
from collections.abc import Callable
from typing import Any

from _npukit_bench.case import Workload

PROMPT_TOKENS = 256
NEW_TOKENS = 32
INITIAL_LOSS_SCALE = 1024.0
MULTIPLICATIONS_PER_STEP = 1e9  # Of `scaled`.

Wrap = Callable[[Any, Any], Any]  # From a model and an input.


def eager(model: Any, _: Any) -> Any:
    """The model as it is."""
    return model


def compiled(model: Any, _: Any) -> Any:
    """The model under `torch.compile`."""
    import torch

    return torch.compile(model)


def onnx_runtime(model: Any, example: Any) -> Any:
    """The model exported to ONNX, and run by ONNX Runtime with as many threads as torch has."""
    import onnxruntime
    import torch

    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(model, (example,), file, input_names=["x"], dynamo=False)  # type: ignore[arg-type]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Its threads would spin through the next contender's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(file.getvalue(), options, providers=["CPUExecutionProvider"])
    return lambda x: [torch.from_numpy(output) for output in session.run(None, {"x": x.numpy()})]


def import_transformers() -> Any:
    """Imports transformers, and silences it."""
    import transformers

    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    return transformers


def pretrained(kind: str, name: str, device: str, dtype: str = "float32") -> Any:
    """A model from huggingface.co or a folder. `kind` completes the name of the class `AutoModel`."""
    auto_class = getattr(import_transformers(), f"AutoModel{kind}")
    return auto_class.from_pretrained(name, dtype=dtype).eval().to(device)


def tokens(model: Any, batch: int, length: int) -> Any:
    """Random tokens, the same for every contender."""
    import torch

    generator = torch.Generator().manual_seed(0)
    return torch.randint(model.config.vocab_size, (batch, length), generator=generator).to(model.device)


def images(model: Any, count: int, side: int) -> Any:
    """Random RGB images, the same for every contender."""
    import torch

    generator = torch.Generator().manual_seed(0)
    return torch.randn(count, 3, side, side, generator=generator).to(model.device)


def inference(model: Any, x: Any, wrap: Wrap) -> Workload:
    """A forward pass. The last row of its output is compared."""
    call = wrap(model, x)
    return Workload(lambda _: call(x)[0].flatten(end_dim=-2)[-1])


def prefill(device: str, name: str, wrap: Wrap = eager) -> Workload:
    """A language model's pass over a prompt."""
    model = pretrained("ForCausalLM", name, device)
    return inference(model, tokens(model, 1, PROMPT_TOKENS), wrap)


def decode(device: str, name: str, wrap: Wrap = eager) -> Workload:
    """Greedy decoding with a KV cache. A step is one token, and the prompt is not timed."""
    model = pretrained("ForCausalLM", name, device)
    prompt = tokens(model, 1, PROMPT_TOKENS)
    call = wrap(model, prompt)

    def run(output: Any) -> Any:
        cache = "cache" if "cache" in output else "past_key_values"  # transformers has renamed it.
        for _ in range(NEW_TOKENS):
            token = output.logits[:, -1:].argmax(-1)
            token.item()  # As generation does, to see whether it is over.
            output = call(token, **{cache: output[cache]})
        return output.logits[0, -1]

    return Workload(run, lambda: model(prompt), steps=NEW_TOKENS)


def distilbert(device: str, _: str, wrap: Wrap = eager, dtype: str = "float32") -> Workload:
    """A forward pass of DistilBERT."""
    model = pretrained("", "distilbert/distilbert-base-uncased", device, dtype)
    return inference(model, tokens(model, batch=8, length=128), wrap)


def resnet(device: str, _: str, wrap: Wrap = eager) -> Workload:
    """A forward pass of ResNet-50."""
    model = pretrained("ForImageClassification", "microsoft/resnet-50", device)
    return inference(model, images(model, count=8, side=224), wrap)


def training(call: Any, x: Any, labels: Any, optimizer: Any, dtype: str) -> Workload:
    """A training step, under autocast unless the dtype is float32."""
    import torch

    scaler = torch.amp.GradScaler(x.device.type, init_scale=INITIAL_LOSS_SCALE, enabled=dtype == "float16")

    def precision() -> Any:
        if dtype == "float32":
            return torch.enable_grad()
        return torch.autocast(x.device.type, getattr(torch, dtype))

    def run(_: None) -> Any:
        with precision():
            loss = call(x, labels=labels).loss
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        return loss.detach()

    return Workload(run, trains=True)


def train_resnet(device: str, _: str, wrap: Wrap = eager) -> Workload:
    """A step of SGD on ResNet-50."""
    import torch

    model = pretrained("ForImageClassification", "microsoft/resnet-50", device).train()
    batch = images(model, count=4, side=224)
    labels = torch.arange(len(batch)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6, momentum=0.9)
    return training(wrap(model, batch), batch, labels, optimizer, "float32")


def train_gpt2(device: str, _: str, wrap: Wrap = eager, dtype: str = "float32") -> Workload:
    """A step of AdamW on distilgpt2."""
    import torch

    model = pretrained("ForCausalLM", "distilbert/distilgpt2", device).train()
    batch = tokens(model, batch=4, length=128)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    return training(wrap(model, batch), batch, batch, optimizer, dtype)


def scaled(device: str, name: str, batch: int, length: int) -> Workload:
    """The body of the language model. A step is a billion of its multiplications."""
    model = pretrained("", name, device)
    x = tokens(model, batch, length)
    weights = model.num_parameters(exclude_embeddings=True)
    causal_attention = model.config.num_hidden_layers * model.config.hidden_size * length
    multiplications = batch * length * (weights + causal_attention)
    return Workload(lambda _: model(x)[0][-1, -1], steps=multiplications / MULTIPLICATIONS_PER_STEP)
