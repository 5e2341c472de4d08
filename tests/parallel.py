"""Two small models, and their training on one rank or several."""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard


class Residual(nn.Sequential):
    def forward(self, x):
        return (x + super().forward(x)).relu()


class Layer(nn.TransformerEncoderLayer):
    def forward(self, x):  # Dynamo starts no graph in torch.nn's own code.
        return super().forward(x)


def transformer():
    layers = [Layer(16, 2, 24, 0.0, batch_first=True) for _ in range(2)]
    return nn.Sequential(nn.Embedding(50, 16), *layers, nn.Flatten(), nn.Linear(96, 5)), torch.randint(50, (8, 6))


def resnet():
    def unit(channels):
        return nn.Conv2d(channels, 6, 3, padding=1, bias=False), nn.BatchNorm2d(6)

    blocks = [Residual(*unit(6), nn.ReLU(), *unit(6)) for _ in range(2)]
    layers = nn.Sequential(*unit(3)), *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 5)
    return nn.Sequential(*layers), torch.randn(8, 3, 8, 8)


def problem(build, device="npu"):
    torch.manual_seed(0)
    model, inputs = build()
    return model.to(device), inputs.to(device), torch.randint(5, (8,)).to(device)


def sharded(model, **options):
    for layer in list(model)[1:3]:
        fully_shard(layer, **options)
    return fully_shard(model, **options)


def train(model, inputs, labels, shared=False, steps=5, dtype=None, optimizer=None):
    optimizer, losses = optimizer or torch.optim.SGD(model.parameters(), 0.05, 0.9), []
    scaler = torch.amp.GradScaler("npu", 256.0, enabled=dtype == torch.float16)
    if shared:
        inputs, labels = (tensor.chunk(dist.get_world_size())[dist.get_rank()] for tensor in (inputs, labels))
    for _ in range(steps):
        with torch.autocast("npu", dtype, enabled=bool(dtype)):
            loss = nn.functional.cross_entropy(model(inputs).float(), labels)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        if shared:
            dist.all_reduce(loss := loss.detach(), dist.ReduceOp.AVG)
        losses.append(loss.item())
    return losses
