"""A Llama-style decoder and BERT. Only the worker processes import this."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from _npukit_bench.gpu.scales import Transformer

ROTARY_BASE = 500_000.0
RMS_EPSILON = 1e-5

Attend = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]  # From queries, keys, values and their positions.


def attend_causally(query: Tensor, key: Tensor, value: Tensor, positions: Tensor) -> Tensor:
    """Attention over a whole sequence, with no cache."""
    return F.scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=True)


class GrowingCache:
    """One layer's KV cache, which is concatenated anew for each token. It takes a prompt, and then single tokens."""

    def __init__(self) -> None:
        self.kept: tuple[Tensor, Tensor] | None = None

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, positions: Tensor) -> Tensor:
        if self.kept is None:
            self.kept = key, value
            return attend_causally(query, key, value, positions)
        self.kept = torch.cat([self.kept[0], key], 2), torch.cat([self.kept[1], value], 2)
        return F.scaled_dot_product_attention(query, *self.kept, enable_gqa=True)


class StaticCache:
    """One layer's KV cache for one sequence, whose fixed size lets a compiled graph serve every token."""

    def __init__(self, shape: Transformer, capacity: int, like: Tensor) -> None:
        self.keys = like.new_zeros(1, shape.key_heads, capacity, shape.width // shape.heads)
        self.values = torch.zeros_like(self.keys)

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, positions: Tensor) -> Tensor:
        self.keys.index_copy_(2, positions, key)
        self.values.index_copy_(2, positions, value)
        visible = torch.arange(self.keys.size(2), device=query.device) <= positions[:, None]
        # With a mask, not every fused kernel of torch.cuda takes grouped heads.
        group = query.size(1) // key.size(1)
        keys = self.keys.repeat_interleave(group, 1)
        values = self.values.repeat_interleave(group, 1)
        return F.scaled_dot_product_attention(query, keys, values, visible[None, None])


def _split_heads(x: Tensor, features: int) -> Tensor:
    return x.view(x.size(0), x.size(1), -1, features).transpose(1, 2)


def _join_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


def _rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


class _LlamaLayer(nn.Module):
    def __init__(self, shape: Transformer) -> None:
        super().__init__()
        self.features = shape.width // shape.heads
        self.attention_norm = nn.RMSNorm(shape.width, RMS_EPSILON)
        self.query = nn.Linear(shape.width, shape.width, bias=False)
        self.key = nn.Linear(shape.width, shape.key_heads * self.features, bias=False)
        self.value = nn.Linear(shape.width, shape.key_heads * self.features, bias=False)
        self.out = nn.Linear(shape.width, shape.width, bias=False)
        self.mlp_norm = nn.RMSNorm(shape.width, RMS_EPSILON)
        self.gate = nn.Linear(shape.width, shape.hidden, bias=False)
        self.up = nn.Linear(shape.width, shape.hidden, bias=False)
        self.down = nn.Linear(shape.hidden, shape.width, bias=False)

    def forward(self, x: Tensor, positions: Tensor, cos: Tensor, sin: Tensor, attend: Attend) -> Tensor:
        y = self.attention_norm(x)
        query = _rotated(_split_heads(self.query(y), self.features), cos, sin)
        key = _rotated(_split_heads(self.key(y), self.features), cos, sin)
        value = _split_heads(self.value(y), self.features)
        x = x + self.out(_join_heads(attend(query, key, value, positions)))
        y = self.mlp_norm(x)
        out: Tensor = x + self.down(F.silu(self.gate(y)) * self.up(y))
        return out


class Llama(nn.Module):
    """A decoder with RMS norms, rotary positions, grouped-query attention and a gated MLP."""

    def __init__(self, shape: Transformer) -> None:
        super().__init__()
        self.features = shape.width // shape.heads
        self.embedding = nn.Embedding(shape.vocabulary, shape.width)
        self.layers = nn.ModuleList(_LlamaLayer(shape) for _ in range(shape.layers))
        self.norm = nn.RMSNorm(shape.width, RMS_EPSILON)
        self.head = nn.Linear(shape.width, shape.vocabulary, bias=False)

    def forward(self, tokens: Tensor, positions: Tensor | None = None, caches: Sequence[Attend] = ()) -> Tensor:
        """The logits of every token. `caches` has one for each layer, or none."""
        if positions is None:
            positions = torch.arange(tokens.size(1), device=tokens.device)
        x = self.embedding(tokens)
        exponents = torch.arange(0, self.features, 2, device=x.device) / -self.features
        angles = (positions[:, None] * ROTARY_BASE**exponents).repeat(1, 2)
        cos = angles.cos().to(x.dtype)
        sin = angles.sin().to(x.dtype)
        for index, layer in enumerate(self.layers):
            x = layer(x, positions, cos, sin, caches[index] if caches else attend_causally)
        logits: Tensor = self.head(self.norm(x))
        return logits


class _BertLayer(nn.Module):
    def __init__(self, shape: Transformer) -> None:
        super().__init__()
        self.features = shape.width // shape.heads
        self.projections = nn.ModuleList(nn.Linear(shape.width, shape.width) for _ in ("query", "key", "value"))
        self.out = nn.Linear(shape.width, shape.width)
        self.attention_norm = nn.LayerNorm(shape.width)
        self.mlp = nn.Sequential(nn.Linear(shape.width, shape.hidden), nn.GELU(), nn.Linear(shape.hidden, shape.width))
        self.mlp_norm = nn.LayerNorm(shape.width)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        query, key, value = (_split_heads(project(x), self.features) for project in self.projections)
        attended = F.scaled_dot_product_attention(query, key, value, mask)
        x = self.attention_norm(x + self.out(_join_heads(attended)))
        out: Tensor = self.mlp_norm(x + self.mlp(x))
        return out


class Bert(nn.Module):
    """An encoder with learnt positions. Token 0 is padding, which attention does not see."""

    def __init__(self, shape: Transformer) -> None:
        super().__init__()
        self.words = nn.Embedding(shape.vocabulary, shape.width, padding_idx=0)
        self.positions = nn.Embedding(shape.length, shape.width)
        self.norm = nn.LayerNorm(shape.width)
        self.layers = nn.ModuleList(_BertLayer(shape) for _ in range(shape.layers))

    def forward(self, tokens: Tensor) -> Tensor:
        """The features of every token."""
        positions = torch.arange(tokens.size(1), device=tokens.device)
        x: Tensor = self.norm(self.words(tokens) + self.positions(positions))
        mask = (tokens != 0)[:, None, None]
        for layer in self.layers:
            x = layer(x, mask)
        return x
