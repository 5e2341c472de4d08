"""A Llama-like model with random weights, for a demo that can download nothing."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

WIDTH = 512
MLP_WIDTH = 3 * WIDTH
HEADS = 8
LAYERS = 6
CONTEXT_LENGTH = 512
# A token is shown as two of these.
SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvwyz" for vowel in "aeio"]
VOCABULARY_SIZE = len(SYLLABLES) ** 2


def _rms_norm(x: Tensor) -> Tensor:
    return F.rms_norm(x, (WIDTH,))


class KeyValueCache:
    """The keys and values that one layer has seen, up to the length of the context."""

    def __init__(self) -> None:
        self._past: tuple[Tensor, Tensor] | None = None

    def is_empty(self) -> bool:
        """True until the prompt has been added."""
        return self._past is None

    def extend(self, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Adds those of the latest tokens, and gives all that it holds."""
        if self._past is not None:
            past_key, past_value = self._past
            key = torch.cat((past_key, key), 2)[:, :, -CONTEXT_LENGTH:]
            value = torch.cat((past_value, value), 2)[:, :, -CONTEXT_LENGTH:]
        self._past = (key, value)
        return key, value


class DecoderLayer(nn.Module):
    """Causal self-attention and a SwiGLU MLP, each with an RMS norm before it and a residual around it."""

    def __init__(self) -> None:
        super().__init__()
        self.qkv_projection = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.output_projection = nn.Linear(WIDTH, WIDTH, bias=False)
        self.gate_up_projection = nn.Linear(WIDTH, 2 * MLP_WIDTH, bias=False)
        self.down_projection = nn.Linear(MLP_WIDTH, WIDTH, bias=False)

    def forward(self, x: Tensor, cache: KeyValueCache) -> Tensor:
        """`x` is the whole prompt if the cache is empty, and otherwise one token."""
        is_prompt = cache.is_empty()
        qkv = self.qkv_projection(_rms_norm(x)).unflatten(2, (3, HEADS, -1))
        query, key, value = qkv.permute(2, 0, 3, 1, 4)  # Each is batch, heads, tokens, features.
        key, value = cache.extend(key, value)
        attended = F.scaled_dot_product_attention(query, key, value, is_causal=is_prompt)
        x = x + self.output_projection(attended.transpose(1, 2).flatten(2))
        gate, up = self.gate_up_projection(_rms_norm(x)).chunk(2, -1)
        return torch.add(x, self.down_projection(F.silu(gate) * up))


class SmallModel(nn.Module):
    """The whole model, with its tokenizer. Its weights are the same in every run."""

    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.embedding = nn.Embedding(VOCABULARY_SIZE, WIDTH)
        self.head = nn.Linear(WIDTH, VOCABULARY_SIZE, bias=False)
        self.layers = nn.ModuleList(DecoderLayer() for _ in range(LAYERS))

    @staticmethod
    def encode(text: str) -> Tensor:
        """A batch of one prompt, with a token for each character."""
        return torch.tensor([[ord(character) % VOCABULARY_SIZE for character in text[-CONTEXT_LENGTH:]]])

    @staticmethod
    def decode(token: int) -> str:
        """A made-up word for the token."""
        first, second = divmod(token, len(SYLLABLES))
        return SYLLABLES[first] + SYLLABLES[second]

    def generate(self, tokens: Tensor, count: int) -> Iterator[int]:
        """Decodes `count` tokens greedily, after the prompt `tokens`."""
        caches = [KeyValueCache() for _ in self.layers]
        for _ in range(count):
            x = self.embedding(tokens)
            for layer, cache in zip(self.layers, caches, strict=True):
                x = layer(x, cache)
            logits = self.head(_rms_norm(x[:, -1:]))
            tokens = logits.argmax(-1)
            yield int(tokens)
