"""The sizes of the cases: real ones for a GPU, and tiny ones for the rehearsal."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Transformer:
    """The shape of a language model, and of its batch."""

    layers: int
    width: int
    heads: int
    key_heads: int
    hidden: int
    vocabulary: int
    batch: int
    length: int


@dataclass(frozen=True)
class Classifier:
    """The shape of an image classifier, and of its batch. Each stage is twice as wide as the one before."""

    depths: tuple[int, ...]
    width: int
    classes: int
    batch: int
    side: int


@dataclass(frozen=True)
class Scale:
    """All sizes of one set of cases."""

    kernel_sizes: Mapping[str, int]
    seconds_per_turn: float  # Of a kernel, roughly, on a fast GPU.
    passes: int  # Of a model, in a turn.
    new_tokens: int
    llama: Transformer
    bert: Transformer
    resnet: Classifier
    convnext: Classifier


FULL = Scale(
    kernel_sizes={"1kb": 1 << 10, "1mb": 1 << 20, "32mb": 32 << 20, "1gb": 1 << 30},
    seconds_per_turn=0.02,
    passes=5,
    new_tokens=32,
    llama=Transformer(
        layers=16, width=2048, heads=32, key_heads=8, hidden=8192, vocabulary=32000, batch=4, length=1024
    ),
    bert=Transformer(layers=12, width=768, heads=12, key_heads=12, hidden=3072, vocabulary=30522, batch=32, length=512),
    resnet=Classifier(depths=(3, 4, 6, 3), width=64, classes=1000, batch=64, side=224),
    convnext=Classifier(depths=(3, 3, 9, 3), width=96, classes=1000, batch=64, side=224),
)

TINY = Scale(
    kernel_sizes={"1kb": 1 << 10, "64kb": 64 << 10},
    seconds_per_turn=1e-5,
    passes=2,
    new_tokens=4,
    llama=Transformer(layers=2, width=128, heads=2, key_heads=1, hidden=192, vocabulary=200, batch=2, length=16),
    bert=Transformer(layers=2, width=128, heads=2, key_heads=2, hidden=192, vocabulary=200, batch=2, length=16),
    resnet=Classifier(depths=(1, 2), width=8, classes=10, batch=4, side=32),
    convnext=Classifier(depths=(1, 1), width=16, classes=10, batch=4, side=32),
)
