"""The models that both sides run, and the tokens that they are given."""

import zlib
from typing import Any

from _npukit_bench import models

LARGE = "large"  # In the place of a model's name: the sizes of TinyLlama, with 1.1 billion random weights.
LARGE_SIZES = {
    "hidden_size": 2048,
    "intermediate_size": 5632,
    "num_hidden_layers": 22,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "vocab_size": 32000,
}
CONTEXT = 512


def empty_large_model() -> Any:
    """Its weights are on the meta device."""
    import torch

    transformers = models.import_transformers()
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(transformers.LlamaConfig(**LARGE_SIZES), dtype="bfloat16")
    model.model.rotary_emb = type(model.model.rotary_emb)(model.config)
    return model.eval()


def random_weight(name: str, shape: Any) -> Any:
    """Of the large model. It depends on nothing else, so that neither side has to hold the whole model in 16 bits."""
    import torch

    if len(shape) == 1:
        return torch.ones(shape, dtype=torch.bfloat16)
    generator = torch.Generator().manual_seed(zlib.crc32(name.encode()))
    return torch.empty(shape).uniform_(-0.03, 0.03, generator=generator).bfloat16()


def token_ids(count: int) -> list[int]:
    """Decoding is given these too, whatever it would choose, so that the sides' last logits can be compared."""
    return [100 + (i * 37) % 900 for i in range(count)]


def standardised(logits: Any) -> Any:
    """With mean 0 and deviation 1, so that one tolerance serves any model."""
    wide = logits.float()
    return (wide - wide.mean()) / wide.std()
