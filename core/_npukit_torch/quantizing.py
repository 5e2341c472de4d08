"""torchao's weight-only formats, as the demo and the benchmarks use them."""

from typing import Any

# The first that divides a layer's inputs is used. With its scale and zero point, the first takes 4.5 bits a weight.
GROUP_SIZES = (64, 32)


def config_for(kind: str, inputs: int) -> Any:
    """torchao's config for a layer, in "int8", "dynamic" or "int4". None if its inputs cannot be cut into groups."""
    from torchao import quantization

    if kind == "int8":
        return quantization.Int8WeightOnlyConfig(set_inductor_config=False)
    if kind == "dynamic":
        return quantization.Int8DynamicActivationInt8WeightConfig(set_inductor_config=False)
    for group_size in GROUP_SIZES:
        if inputs % group_size == 0 and inputs > group_size:
            return quantization.Int4WeightOnlyConfig(
                group_size, set_inductor_config=False, int4_packing_format="plain_int32"
            )
    return None


def _linear_layers(model: Any) -> list[Any]:
    import torch

    return [module for module in model.modules() if isinstance(module, torch.nn.Linear)]


def quantize(model: Any, kind: str) -> None:
    """Turns the model to bf16, and quantises its linear layers."""
    import torch
    from torchao.quantization import quantize_

    for parameter in model.parameters():  # Buffers, such as a rotary embedding's frequencies, keep their digits.
        parameter.data = parameter.data.to(torch.bfloat16)
    for layer in _linear_layers(model):
        if config := config_for(kind, layer.in_features):
            quantize_(layer, config)


def bytes_of_linear_layers(model: Any) -> int:
    """Of their weights, with the scales and zero points."""
    total = 0
    for layer in _linear_layers(model):
        names = layer.weight.__tensor_flatten__()[0] if hasattr(layer.weight, "__tensor_flatten__") else ["data"]
        total += sum(getattr(layer.weight, name).nbytes for name in names)
    return total
