"""Generate text with a language model on npu, and compare the speed with the CPU's."""

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from _npukit.commands import CommandError, first_line, positive, require_device
from _npukit.text import printable

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# Given a device, the most tokens and whether to show them as they come, returns the new tokens.
Generate = Callable[[str, int, bool], list[int]]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", default=DEFAULT_MODEL, metavar="NAME_OR_FOLDER", help="default: %(default)s")
    parser.add_argument("--prompt", default="Explain in a few sentences why the sky is blue.")
    parser.add_argument("--tokens", type=positive, default=64, help="the most to generate (default: %(default)s)")


def is_unreachable(error: BaseException | None) -> bool:
    """Whether a download failed for want of a network, and not because the name is wrong."""
    while error is not None:
        kinds = {kind.__name__ for kind in type(error).__mro__}
        if kinds & {"RepositoryNotFoundError", "HFValidationError"}:
            return False
        if kinds & {"LocalEntryNotFoundError", "OfflineModeIsEnabled", "ConnectionError", "TransportError"}:
            return True
        error = error.__cause__ or error.__context__
    return False


def pretrained(options: argparse.Namespace) -> tuple[Any, Generate] | None:
    """The model and how to run it. None, after saying why, if the built-in one has to stand in."""
    import torch

    try:
        import transformers
    except ImportError:
        print("transformers is not installed. For a real model, run: pip install transformers", file=sys.stderr)
        return None
    print(f"Loading {options.model}", file=sys.stderr)
    try:
        model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32).eval()
        tokenizer: Any = transformers.AutoTokenizer.from_pretrained(options.model)
    except Exception as error:
        if Path(options.model).exists() or (options.model != DEFAULT_MODEL and not is_unreachable(error)):
            raise CommandError(f'Cannot load the model "{options.model}": {first_line(error)}') from error
        print(
            f"Cannot download {options.model}: {first_line(error)}\nConnect to huggingface.co, or pass --model FOLDER.",
            file=sys.stderr,
        )
        return None
    if tokenizer.chat_template:
        chat = [{"role": "user", "content": options.prompt}]
        inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt", return_dict=True)
    else:
        inputs = tokenizer(options.prompt, return_tensors="pt")
    length, limit = inputs["input_ids"].shape[1], getattr(model.config, "max_position_embeddings", None)
    if limit and length + options.tokens > limit:
        raise CommandError(
            f"The prompt has {length} tokens and --tokens is {options.tokens}, but the model holds {limit}."
        )

    def generate(device: str, tokens: int, show: bool) -> list[int]:
        output: Any = model.generate(
            **{name: tensor.to(device) for name, tensor in inputs.items()},
            max_new_tokens=tokens,
            do_sample=False,
            pad_token_id=tokenizer.eos_token_id,
            streamer=transformers.TextStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True) if show else None,
        )
        return list(output[0, length:].tolist())

    return model, generate


def built_in(options: argparse.Namespace) -> tuple[Any, Generate]:
    from _npukit_torch.small_model import SmallModel

    print("Running a small built-in model instead. Its weights are random, so its words are too.", file=sys.stderr)
    model = SmallModel()

    def generate(device: str, tokens: int, show: bool) -> list[int]:
        generated = []
        for token in model.generate(model.encode(options.prompt).to(device), tokens):
            generated.append(token)
            if show:
                print(model.decode(token), end=" " if len(generated) < tokens else "\n", flush=True)
        return generated

    return model, generate


def main(options: argparse.Namespace) -> None:
    if not options.prompt.strip():
        raise CommandError("--prompt is empty.")
    if printable(options.prompt) != options.prompt:
        raise CommandError("--prompt is not UTF-8.")
    require_device()
    import torch

    import npukit

    model, generate = pretrained(options) or built_in(options)
    print(f"\n> {options.prompt}\n")
    tokens, rates = {}, {}
    for device in ("npu", "cpu"):
        model.to(device)
        with torch.inference_mode():
            generate(device, 2, False)  # Neither device is timed while it warms up.
            start = time.perf_counter()
            tokens[device] = generate(device, options.tokens, device == "npu")
            rates[device] = len(tokens[device]) / (time.perf_counter() - start)
    fallbacks = npukit.fallback_counts()
    same = "the same tokens" if tokens["npu"] == tokens["cpu"] else "other tokens"
    print(f"\nnpu  {rates['npu']:.1f} tokens/s on {torch.get_device_module('npu').get_device_name()}")
    print(f"cpu  {rates['cpu']:.1f} tokens/s, and {same}")
    print(f"npu ran at {rates['npu'] / rates['cpu']:.2f}x the CPU's speed, with {sum(fallbacks.values())} fallbacks")
