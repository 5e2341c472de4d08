"""Models of families that use many kinds of op, with random weights. Each runs in inference and in training."""

from collections.abc import Callable
from typing import Any

from _npukit_bench import models
from _npukit_bench.case import Workload

# A module, and a function from that module and the device to a function that runs it.
Family = tuple[Any, Callable[[Any, str], Callable[[], Any]]]


def _on(device: str, *tensors: Any) -> list[Any]:
    return [tensor.to(device) for tensor in tensors]


def classifier(name: str, side: int) -> Family:
    """An image classifier of transformers, with its default sizes, on 4 images."""
    import torch

    transformers = models.import_transformers()
    config = getattr(transformers, f"{name}Config")(num_labels=100)

    def bind(model: Any, device: str) -> Callable[[], Any]:
        images = torch.randn(4, 3, side, side).to(device)
        return lambda: model(images).logits

    return transformers.AutoModelForImageClassification.from_config(config), bind


def t5() -> Family:
    """T5-small, from 4x128 tokens to 4x32."""
    import torch

    transformers = models.import_transformers()
    config = transformers.T5Config()

    def bind(model: Any, device: str) -> Callable[[], Any]:
        source, target = _on(device, *(torch.randint(config.vocab_size, (4, length)) for length in (128, 32)))
        return lambda: model(source, decoder_input_ids=target).logits

    return transformers.T5ForConditionalGeneration(config), bind


def whisper() -> Family:
    """Whisper-tiny, from 30 seconds of audio to 32 tokens."""
    import torch

    transformers = models.import_transformers()
    config = transformers.WhisperConfig()

    def bind(model: Any, device: str) -> Callable[[], Any]:
        audio, tokens = _on(device, torch.randn(1, config.num_mel_bins, 3000), torch.randint(1000, (1, 32)))
        return lambda: model(audio, decoder_input_ids=tokens).logits

    return transformers.WhisperForConditionalGeneration(config), bind


def unet() -> Family:
    """A U-Net of three levels with group norms, on 2 images of 128x128."""
    import torch
    from torch import nn

    def block(inputs: int, outputs: int) -> Any:
        layers = [nn.Conv2d(width, outputs, 3, padding=1) for width in (inputs, outputs)]
        return nn.Sequential(*(part for layer in layers for part in (layer, nn.GroupNorm(8, outputs), nn.SiLU())))

    parts = {
        "down": nn.ModuleList([block(3, 32), block(32, 64)]),
        "middle": block(64, 128),
        "grow": nn.ModuleList([nn.ConvTranspose2d(width, width // 2, 2, 2) for width in (128, 64)]),
        "up": nn.ModuleList([block(128, 64), block(64, 32)]),
        "head": nn.Conv2d(32, 4, 1),
    }

    def bind(model: Any, device: str) -> Callable[[], Any]:
        images = torch.randn(2, 3, 128, 128).to(device)

        def run() -> Any:
            x = images
            skipped = []
            for down in model.down:
                skipped.append(down(x))
                x = nn.functional.max_pool2d(skipped[-1], 2)
            x = model.middle(x)
            for grow, up in zip(model.grow, model.up, strict=True):
                x = up(torch.cat([grow(x), skipped.pop()], 1))
            return model.head(x)

        return run

    return nn.ModuleDict(parts), bind


def lstm() -> Family:
    """A language model of two LSTM layers of 512, on 32x64 tokens."""
    import torch
    from torch import nn

    parts = {"embed": nn.Embedding(2000, 256), "layers": nn.LSTM(256, 512, 2), "head": nn.Linear(512, 2000)}

    def bind(model: Any, device: str) -> Callable[[], Any]:
        tokens = torch.randint(2000, (64, 32)).to(device)
        return lambda: model.head(model.layers(model.embed(tokens))[0])

    return nn.ModuleDict(parts), bind


def gnn() -> Family:
    """Three GraphSAGE layers of 128, on 20,000 nodes and 200,000 edges."""
    import torch
    from torch import nn

    nodes = 20000

    def bind(model: Any, device: str) -> Callable[[], Any]:
        features, (sources, targets) = _on(device, torch.randn(nodes, 128), torch.randint(nodes, (2, 10 * nodes)))
        degrees = targets.bincount(minlength=nodes).clamp(min=1)[:, None]

        def run() -> Any:
            x = features
            for layer in model:
                neighbours = torch.zeros_like(x).index_add_(0, targets, x.index_select(0, sources)) / degrees
                x = layer(torch.cat([x, neighbours], 1)).relu()
            return x

        return run

    return nn.ModuleList(nn.Linear(256, 128) for _ in range(3)), bind


def recommender() -> Family:
    """A DLRM with 8 tables of 50,000 rows of 64, on 2,048 samples with bags of 10."""
    import torch
    from torch import nn

    def mlp(inputs: int, hidden: int, outputs: int) -> Any:
        return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))

    tables = nn.ModuleList(nn.EmbeddingBag(50000, 64) for _ in range(8))
    parts = {"tables": tables, "bottom": mlp(13, 512, 64), "top": mlp(64 + 36, 512, 1)}

    def bind(model: Any, device: str) -> Callable[[], Any]:
        dense, bags = _on(device, torch.randn(2048, 13), torch.randint(50000, (8, 2048, 10)))
        rows, columns = torch.triu_indices(9, 9, 1).to(device)

        def run() -> Any:
            first = model.bottom(dense)
            features = torch.stack([first, *(table(bag) for table, bag in zip(model.tables, bags, strict=True))], 1)
            return model.top(torch.cat([first, (features @ features.mT)[:, rows, columns]], 1))

        return run

    return nn.ModuleDict(parts), bind


def inference(device: str, _: str, family: Callable[[], Family]) -> Workload:
    """A forward pass. The end of its output is compared."""
    model, bind = family()
    forward = bind(model.eval().to(device), device)
    return Workload(lambda _: forward().flatten()[-100:])


def training(device: str, _: str, family: Callable[[], Family]) -> Workload:
    """A step of SGD on the mean square of the output. Its logarithm is compared, since dropout differs by device."""
    import torch

    model, bind = family()
    forward = bind(model.train().to(device), device)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)

    def run(_: None) -> Any:
        loss = forward().square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach().log()

    return Workload(run, trains=True)
