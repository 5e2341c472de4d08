"""ResNet and ConvNeXt. Only the worker processes import this."""

import torch
from torch import Tensor, nn

from _npukit_bench.gpu.scales import Classifier

EXPANSION = 4  # Of a bottleneck's output, and of a ConvNeXt block's MLP.
LAYER_SCALE = 0.25  # Training starts from far less, but then the blocks would hardly show in the result.


def _normed_convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs))


class _Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        outputs = width * EXPANSION
        self.branch = nn.Sequential(
            _normed_convolution(inputs, width, 1),
            nn.ReLU(inplace=True),
            _normed_convolution(width, width, 3, stride),
            nn.ReLU(inplace=True),
            _normed_convolution(width, outputs, 1),
        )
        self.shortcut = nn.Identity() if inputs == outputs else _normed_convolution(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu_(self.branch(x) + self.shortcut(x))


class ResNet(nn.Module):
    """A residual network of bottlenecks."""

    def __init__(self, shape: Classifier) -> None:
        super().__init__()
        channels = shape.width
        self.body = nn.Sequential(_normed_convolution(3, channels, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1))
        for stage, depth in enumerate(shape.depths):
            width = shape.width << stage
            for block in range(depth):
                self.body.append(_Bottleneck(channels, width, stride=2 if stage > 0 and block == 0 else 1))
                channels = width * EXPANSION
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, shape.classes))

    def forward(self, images: Tensor) -> Tensor:
        """The logits of each image."""
        logits: Tensor = self.head(self.body(images))
        return logits


class _ChannelNorm(nn.LayerNorm):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.movedim(1, -1)).movedim(-1, 1)


class _ConvNextBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        hidden = width * EXPANSION
        self.depthwise = nn.Conv2d(width, width, 7, padding=3, groups=width)
        self.mlp = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))
        self.scale = nn.Parameter(torch.full((width,), LAYER_SCALE))

    def forward(self, x: Tensor) -> Tensor:
        branch: Tensor = self.mlp(self.depthwise(x).movedim(1, -1)) * self.scale
        return x + branch.movedim(-1, 1)


class ConvNext(nn.Module):
    """A network of depthwise convolutions, layer norms and MLPs."""

    def __init__(self, shape: Classifier) -> None:
        super().__init__()
        width = shape.width
        self.body = nn.Sequential(nn.Conv2d(3, width, 4, stride=4), _ChannelNorm(width))
        for stage, depth in enumerate(shape.depths):
            if stage > 0:
                self.body.extend([_ChannelNorm(width), nn.Conv2d(width, 2 * width, 2, stride=2)])
                width *= 2
            self.body.extend(_ConvNextBlock(width) for _ in range(depth))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, shape.classes))

    def forward(self, images: Tensor) -> Tensor:
        """The logits of each image."""
        logits: Tensor = self.head(self.body(images).mean((2, 3)))
        return logits
