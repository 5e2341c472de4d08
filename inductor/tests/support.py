"""What the tests of this package share."""

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import npukit
from core.tests.support import PROFILE


def copy_of(tensor):
    if tensor.layout != torch.strided or tensor.device.type == "cpu":
        return tensor.detach().clone().requires_grad_(tensor.requires_grad)
    storage = tensor.new_empty(0).set_(tensor.untyped_storage()).clone()
    return storage.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).requires_grad_(
        tensor.requires_grad
    )


def outcome(function, inputs):
    """The results, their gradients, and the inputs afterwards."""
    inputs = tree_map_only(torch.Tensor, copy_of, inputs)
    results = tree_leaves(function(*inputs))
    tensors = [leaf for leaf in tree_leaves(inputs) if isinstance(leaf, torch.Tensor)]
    outputs = [result for result in results if isinstance(result, torch.Tensor) and result.requires_grad]
    if outputs and (leaves := [tensor for tensor in tensors if tensor.requires_grad]):
        generator = torch.Generator().manual_seed(0)
        seeds = [torch.randn(output.shape, generator=generator).to(output) for output in outputs]
        results += torch.autograd.grad(outputs, leaves, seeds, materialize_grads=True)
    return results + tensors


def check(function, *inputs, tolerance=None, compiled=None, **options):
    """Compiled, `function` does what it does in eager mode. Gives the launches of the compiled one."""
    expected = outcome(function, inputs)
    actual, launches = compiled_outcome(function, inputs, compiled, **options)
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
    return launches


def check_against_cpu(function, *inputs, rtol=None, atol=None, **options):
    """As `check`, for inputs on the CPU, whose eager mode is the reference."""
    expected = outcome(function, inputs)
    moved = tree_map_only(torch.Tensor, lambda x: x.detach().to("npu").requires_grad_(x.requires_grad), inputs)
    actual, launches = compiled_outcome(function, moved, **options)
    assert all(x.device.type == "npu" for x in actual if isinstance(x, torch.Tensor))
    torch.testing.assert_close(actual, expected, rtol=rtol, atol=atol, equal_nan=True, check_device=False)
    return launches


def compiled_outcome(function, inputs, compiled=None, fallbacks=(), **options):
    """With its launches. No op may fall back but those named in `fallbacks`."""
    if not compiled:
        # Compiling launches too, to fold constants.
        outcome(compiled := torch.compile(function, **{"fullgraph": True} | options), inputs)
    npukit.reset_counts()
    actual = outcome(compiled, inputs)
    unexpected = {name.removeprefix("aten::") for name in npukit.fallback_counts()} - set(fallbacks)
    assert PROFILE == "copy-only" or not unexpected, f"Unexpected fallbacks: {sorted(unexpected)}"
    return actual, npukit.launch_counts()


def randn(*sizes, dtype=torch.float32, grad=False, device="npu"):
    return torch.randn(sizes).to(device, dtype).requires_grad_(grad)


def fused(launches):
    return sum(count for name, count in launches.items() if name.startswith("fused_"))
