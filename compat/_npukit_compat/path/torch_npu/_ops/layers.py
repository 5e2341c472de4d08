"""Norms, activations, rotary embeddings and formats."""

import torch
import torch.nn.functional as F
from torch import Tensor

from npukit._decompositions.registry import widened
from torch_npu._ops.registry import operator

ND = 2


@operator("(Tensor input, Tensor r1, Tensor r2, str rotary_mode='half', Tensor? rotate=None) -> Tensor")
def npu_rotary_mul(
    x: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str = "half", rotate: Tensor | None = None
) -> Tensor:
    """Applies a rotary position embedding: `input * r1 + rotated * r2`, where `r1` is the cosine and `r2` the sine.

    `rotary_mode` "half" pairs the two halves of the last dimension, and "interleave" pairs adjacent elements. With a
    matrix `rotate`, `rotated` is `input @ rotate` instead.
    """
    if rotary_mode not in ("half", "interleave"):
        raise ValueError(f'rotary_mode is "{rotary_mode}". Choose "half" or "interleave".')
    wide = widened(x)
    if rotate is not None:
        turned = wide @ rotate.to(wide.dtype)
    else:
        torch._check(x.size(-1) % 2 == 0, lambda: f"npu_rotary_mul needs an even last dimension, but got {x.shape}")
        dim, pairs = (-2, (2, -1)) if rotary_mode == "half" else (-1, (-1, 2))
        first, second = wide.unflatten(-1, pairs).unbind(dim)
        turned = torch.stack((-second, first), dim).flatten(-2)
    return torch.addcmul(wide * r1, turned, r2).to(x.dtype)


NORM = "(Tensor input, Tensor gamma, float epsilon=1e-6) -> (Tensor, Tensor)"


@operator(NORM)
def npu_rms_norm(x: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    """RMS norm over the last dimensions, which have the shape of the weight `gamma`.

    Returns the result, and the reciprocal of the root mean square in float32.
    """
    fits = 0 < gamma.dim() <= x.dim() and x.shape[-gamma.dim() :] == gamma.shape
    torch._check(fits, lambda: f"gamma has sizes {gamma.shape}, which are not the last of the input's, {x.shape}")
    wide = widened(x)
    inverse = (wide.square().mean(list(range(-gamma.dim(), 0)), keepdim=True) + epsilon).rsqrt()
    return (wide * inverse * gamma).to(x.dtype), inverse.float()


@operator(NORM)
def npu_gemma_rms_norm(x: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    """`npu_rms_norm` with a weight of `1 + gamma`, as Gemma has it."""
    return npu_rms_norm(x, widened(gamma) + 1, epsilon)


@operator("(Tensor x1, Tensor x2, Tensor gamma, float epsilon=1e-6) -> (Tensor, Tensor, Tensor)")
def npu_add_rms_norm(x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the two results of `npu_rms_norm` for `x1 + x2`, and then that sum."""
    total = x1 + x2
    return *npu_rms_norm(total, gamma, epsilon), total


@operator("(Tensor input, int dim=-1) -> Tensor")
def npu_swiglu(x: Tensor, dim: int = -1) -> Tensor:
    """SwiGLU: splits the input along `dim` into two equal parts, `a` and `b`, and returns `silu(a) * b`."""
    torch._check(x.size(dim) % 2 == 0, lambda: f"npu_swiglu needs dimension {dim} to be even, but got {x.shape}")
    gate, value = widened(x).tensor_split(2, dim)
    return (F.silu(gate) * value).to(x.dtype)


@operator("(Tensor input) -> Tensor", "npu_fast_gelu")
def fast_gelu(x: Tensor) -> Tensor:
    """The sigmoid approximation of GELU: `input * sigmoid(1.702 * input)`."""
    wide = widened(x)
    return (wide * (1.702 * wide).sigmoid()).to(x.dtype)


@operator("(Tensor input, *, str approximate='none') -> Tensor")
def npu_gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    """GELU. It is exact unless `approximate` is "tanh", whereas most of the original's chips always use tanh."""
    return F.gelu(x, approximate=approximate)


@operator("(Tensor input) -> Tensor")
def npu_silu(x: Tensor) -> Tensor:
    """SiLU: `input * sigmoid(input)`."""
    return F.silu(x)


@operator("(Tensor input, ScalarType dtype) -> Tensor")
def npu_dtype_cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Returns a copy of the input in `dtype`."""
    return x.to(dtype, copy=True)


@operator("(Tensor input, int acl_format) -> Tensor")
def npu_format_cast(x: Tensor, acl_format: int) -> Tensor:
    """Returns a copy of the input. `acl_format` is ignored, because every tensor here has the format ND."""
    return x.clone()


@operator("(Tensor(a!) input, int acl_format) -> Tensor(a!)")
def npu_format_cast_(x: Tensor, acl_format: int) -> Tensor:
    """Returns the input unchanged. `acl_format` is ignored, because every tensor here has the format ND."""
    return x


@operator("(Tensor t) -> int")
def get_npu_format(t: Tensor) -> int:
    """Returns 2, which is `Format.ND`, for every tensor."""
    return ND


@operator("(SymInt[] size, *, ScalarType? dtype=None, Device? device=None, int acl_format=2) -> Tensor")
def empty_with_format(
    size: list[int], *, dtype: torch.dtype | None = None, device: torch.device | None = None, acl_format: int = ND
) -> Tensor:
    """Returns an uninitialised tensor, on npu unless `device` is given. `acl_format` is ignored."""
    return torch.empty(size, dtype=dtype, device=device or "npu")


@operator("(Tensor t) -> SymInt")
def get_storage_size(t: Tensor) -> int:
    """Returns the size of the tensor's whole storage, in elements."""
    return t.untyped_storage().nbytes() // t.element_size()
