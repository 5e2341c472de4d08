"""Whole models in bfloat16, with random weights. Images and their networks are channels-last."""

from collections.abc import Callable
from typing import Any

from _npukit_bench.case import Workload
from _npukit_bench.gpu.scales import Classifier, Scale, Transformer
from _npukit_bench.models import Wrap, eager

PADDED_SHARE = 4  # One in so many of the tokens of every other sequence.


def replayed(model: Any, _: Any) -> Any:
    """The model under `torch.compile`, with its graphs captured and replayed."""
    import torch

    return torch.compile(model, mode="reduce-overhead")


def network(kind: Callable[[Any], Any], shape: Transformer | Classifier, device: str) -> Any:
    """A model in float32, with the same weights on every device."""
    import torch

    from _npukit_bench.gpu import data

    with torch.device(device):
        model = kind(shape)
    torch.manual_seed(0)  # On the CPU, that has used up random numbers which the other contenders still have.
    data.randomize(model)
    if isinstance(shape, Classifier):
        return model.to(memory_format=torch.channels_last)
    return model


def tokens(shape: Transformer, device: str) -> Any:
    """A batch of random tokens, none of which is padding."""
    import torch

    return torch.randint(1, shape.vocabulary, (shape.batch, shape.length)).to(device)


def padded_tokens(shape: Transformer, device: str) -> Any:
    """A batch in which every other sequence is shorter."""
    batch = tokens(shape, device)
    batch[1::2, -shape.length // PADDED_SHARE :] = 0
    return batch


def images(shape: Classifier, device: str) -> Any:
    """A batch of random RGB images, in float32."""
    from _npukit_bench.gpu import data

    return data.centred((shape.batch, shape.side, shape.side, 3), device).movedim(-1, 1)


def _inference(model: Any, x: Any, scale: Scale, wrap: Wrap) -> Workload:
    call = wrap(model.bfloat16().eval(), x)
    return Workload(lambda _: call(x).flatten(end_dim=-2)[-1].clone(), repeats=scale.passes)


def prefill(device: str, _: str, scale: Scale, wrap: Wrap = eager) -> Workload:
    """The decoder's pass over a batch of prompts."""
    from _npukit_bench.gpu.text_networks import Llama

    return _inference(network(Llama, scale.llama, device), tokens(scale.llama, device), scale, wrap)


def decode(device: str, _: str, scale: Scale, wrap: Wrap = eager) -> Workload:
    """One token of one sequence, after a prompt that is not timed. Eager mode has a growing cache, and others a static.

    Random weights give near ties, so the contenders would choose different tokens. They choose, and then get the same.
    """
    import torch

    from _npukit_bench.gpu.text_networks import GrowingCache, Llama, StaticCache

    shape = scale.llama
    model = network(Llama, shape, device).bfloat16().eval()
    prompt = tokens(shape, device)[:1]
    capacity = shape.length + scale.new_tokens
    steps = [
        (torch.randint(shape.vocabulary, (1, 1)).to(device), torch.tensor([position]).to(device))
        for position in range(shape.length, capacity)
    ]
    call = wrap(model, prompt)

    def prepare() -> Any:
        caches = [
            GrowingCache() if wrap is eager else StaticCache(shape, capacity, model.head.weight) for _ in model.layers
        ]
        model(prompt, caches=caches)
        return caches, iter(steps)

    def run(state: Any) -> Any:
        caches, remaining = state
        logits = call(*next(remaining), caches)[0, -1]
        logits.argmax().item()  # As generation does, to see whether it is over.
        return logits

    return Workload(run, prepare, repeats=scale.new_tokens)


def bert(device: str, _: str, scale: Scale, wrap: Wrap = eager) -> Workload:
    """A forward pass of BERT, with a padding mask."""
    from _npukit_bench.gpu.text_networks import Bert

    return _inference(network(Bert, scale.bert, device), padded_tokens(scale.bert, device), scale, wrap)


def resnet(device: str, _: str, scale: Scale, wrap: Wrap = eager) -> Workload:
    """A forward pass of the ResNet."""
    from _npukit_bench.gpu.image_networks import ResNet

    return _inference(network(ResNet, scale.resnet, device), images(scale.resnet, device).bfloat16(), scale, wrap)


def convnext(device: str, _: str, scale: Scale, wrap: Wrap = eager) -> Workload:
    """A forward pass of the ConvNeXt."""
    from _npukit_bench.gpu.image_networks import ConvNext

    return _inference(network(ConvNext, scale.convnext, device), images(scale.convnext, device).bfloat16(), scale, wrap)


def train_llama(device: str, _: str, scale: Scale, wrap: Wrap = eager) -> Workload:
    """A step of fused AdamW on the decoder, with clipped gradients."""
    import torch

    from _npukit_bench.gpu.text_networks import Llama

    model = network(Llama, scale.llama, device).bfloat16()
    batch = tokens(scale.llama, device)
    labels = batch.roll(-1, 1).flatten()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    find_loss = wrap(lambda x: torch.nn.functional.cross_entropy(model(x).float().flatten(0, 1), labels), batch)

    def run(_: None) -> Any:
        loss = find_loss(batch)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return Workload(run, trains=True, repeats=scale.passes)


def train_resnet(device: str, _: str, scale: Scale, wrap: Wrap = eager) -> Workload:
    """A step of SGD on the ResNet, whose weights are float32, under autocast."""
    import torch

    from _npukit_bench.gpu.image_networks import ResNet

    shape = scale.resnet
    model = network(ResNet, shape, device)
    batch = images(shape, device)
    labels = torch.randint(shape.classes, (shape.batch,)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    call = wrap(model, batch)

    def run(_: None) -> Any:
        with torch.autocast(device, torch.bfloat16):
            loss: Any = torch.nn.functional.cross_entropy(call(batch), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return Workload(run, trains=True, repeats=scale.passes)
