"""Fine-tunes a pretrained language model on a text file, and shows what it writes before and after."""

import argparse
import codecs
import contextlib
import io
from pathlib import Path
from typing import Any

import torch
import transformers

import npukit


def default_text() -> str:
    """The Zen of Python, which every Python has."""
    with contextlib.redirect_stdout(io.StringIO()):
        import this
    return codecs.decode(this.s, "rot13")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--text", type=Path, help="a UTF-8 file (default: the Zen of Python)")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--length", type=int, default=64, help="tokens in each of a batch's 4 samples")
    parser.add_argument("--device", default="npu")
    parser.add_argument("--output", type=Path, help="a folder to save the model in")
    options = parser.parse_args()

    torch.manual_seed(0)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(options.model)
    text = options.text.read_text(encoding="utf-8-sig") if options.text else default_text()
    tokens = torch.tensor(tokenizer(text)["input_ids"], device=options.device)
    if not 1 < options.length <= len(tokens):
        parser.error(f"--length must be from 2 to the text's {len(tokens)} tokens")
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    model.to(options.device)

    def show(label: str) -> None:
        output = model.eval().generate(tokens[None, :12], max_new_tokens=16, pad_token_id=tokenizer.eos_token_id)
        print(f"{label}: {tokenizer.decode(output[0])!r}")

    show("before")
    samples = tokens.unfold(0, options.length, 1)
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=2e-4, fused=True)
    for step in range(1, options.steps + 1):
        batch = samples[torch.randint(len(samples), (4,))]
        loss = model(batch, labels=batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        print(f"step {step}: loss {loss.item():.3f}")
    show("after")
    print(f"fallbacks: {npukit.fallback_counts()}")
    if options.output:
        model.save_pretrained(options.output)
        tokenizer.save_pretrained(options.output)


if __name__ == "__main__":
    main()
