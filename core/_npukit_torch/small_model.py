"""A Llama-like model with random weights, for a demo that can download nothing."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

WIDTH, HEADS, LAYERS, CONTEXT = 512, 8, 6, 512
SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvwyz" for vowel in "aeio"]
VOCABULARY = len(SYLLABLES) ** 2


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attend, self.merge = nn.Linear(WIDTH, 3 * WIDTH, bias=False), nn.Linear(WIDTH, WIDTH, bias=False)
        self.grow, self.shrink = nn.Linear(WIDTH, 6 * WIDTH, bias=False), nn.Linear(3 * WIDTH, WIDTH, bias=False)

    def forward(self, x: Tensor, past: list[Tensor]) -> Tensor:
        """`past` is empty for the prompt. Afterwards it holds the keys and the values so far."""
        query, *latest = self.attend(F.rms_norm(x, (WIDTH,))).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        is_prompt = not past
        past[:] = (
            latest if is_prompt else [torch.cat(pair, 2)[:, :, -CONTEXT:] for pair in zip(past, latest, strict=True)]
        )
        attended = F.scaled_dot_product_attention(query, past[0], past[1], is_causal=is_prompt)
        x = x + self.merge(attended.transpose(1, 2).flatten(2))
        gate, value = self.grow(F.rms_norm(x, (WIDTH,))).chunk(2, -1)
        return torch.add(x, self.shrink(F.silu(gate) * value))


class SmallModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.predict = nn.Embedding(VOCABULARY, WIDTH), nn.Linear(WIDTH, VOCABULARY, bias=False)
        self.layers = nn.ModuleList(Layer() for _ in range(LAYERS))

    @staticmethod
    def encode(text: str) -> Tensor:
        return torch.tensor([[ord(character) % VOCABULARY for character in text[-CONTEXT:]]])

    @staticmethod
    def decode(token: int) -> str:
        return "".join(SYLLABLES[part] for part in divmod(token, len(SYLLABLES)))

    def generate(self, tokens: Tensor, count: int) -> Iterator[int]:
        pasts: list[list[Tensor]] = [[] for _ in self.layers]
        for _ in range(count):
            x = self.embed(tokens)
            for layer, past in zip(self.layers, pasts, strict=True):
                x = layer(x, past)
            tokens = self.predict(F.rms_norm(x[:, -1:], (WIDTH,))).argmax(-1)
            yield int(tokens)
