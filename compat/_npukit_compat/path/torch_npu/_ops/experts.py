"""Mixtures of experts: sorting tokens by expert, and a matmul for each."""

import itertools
from typing import Any

import torch
from torch import Tensor

from npukit._decompositions.registry import widened
from torch_npu._ops.registry import operator, refuse

QUANTISATION = """scale offset antiquant_scale antiquant_offset per_token_scale
activation_input activation_quant_scale activation_quant_offset"""


@operator("(Tensor tokens, Tensor indices, SymInt? num_out_tokens=None, bool padded_mode=False) -> (Tensor, Tensor)")
def npu_moe_token_permute(
    tokens: Tensor, indices: Tensor, num_out_tokens: int | None = None, padded_mode: bool = False
) -> tuple[Tensor, Tensor]:
    """Sorts tokens by expert. `indices` is [tokens] or [tokens, k], and gives the experts of each token.

    Returns a row for each pair of token and expert, cut to the first `num_out_tokens` if given, and the int32 position
    of each pair in that order, for `npu_moe_token_unpermute`. `padded_mode` raises `NotImplementedError`.
    """
    refuse("npu_moe_token_permute", padded_mode=padded_mode)
    fits = indices.dim() in (1, 2) and indices.size(0) == tokens.size(0)
    torch._check(fits, lambda: f"indices must be [T] or [T, k] for {tokens.size(0)} tokens, but got {indices.shape}")
    order = indices.flatten().argsort(stable=True)
    sources = (order // (indices.size(1) if indices.dim() == 2 else 1))[: num_out_tokens or None]
    return tokens.index_select(0, sources), order.argsort().int()


@operator(
    "(Tensor permuted_tokens, Tensor sorted_indices, Tensor? probs=None, bool padded_mode=False, "
    "int[]? restore_shape=None) -> Tensor"
)
def npu_moe_token_unpermute(
    permuted_tokens: Tensor,
    sorted_indices: Tensor,
    probs: Tensor | None = None,
    padded_mode: bool = False,
    restore_shape: list[int] | None = None,
) -> Tensor:
    """Undoes `npu_moe_token_permute`, whose second result is `sorted_indices`.

    With `probs`, of shape [tokens, k], it returns the weighted sum of each token's k rows. `restore_shape` is ignored,
    and `padded_mode` raises `NotImplementedError`.
    """
    refuse("npu_moe_token_unpermute", padded_mode=padded_mode)
    rows = permuted_tokens.index_select(0, sorted_indices)
    return rows if probs is None else (widened(rows).unflatten(0, probs.shape) * probs[..., None]).sum(1).to(rows.dtype)


def _spans(ends: list[int], length: int) -> list[slice]:
    if any(a > b for a, b in itertools.pairwise([0, *ends, length])):
        raise ValueError(f"The groups end at {ends}, but must rise from 0 to at most {length}.")
    return [slice(a, b) for a, b in itertools.pairwise([0, *ends])]


# These two read the ends on the host, which tracing cannot. Each is the other's gradient.
@torch.library.custom_op("npu::_matmul_by_rows", mutates_args=())
def by_rows(x: Tensor, weight: Tensor, ends: Tensor) -> Tensor:
    """Rows past the last group give zeros."""
    out = x.new_zeros(len(x), weight.size(2))
    for rows, matrix in zip(_spans(ends.tolist(), len(x)), weight, strict=True):
        torch.mm(x[rows], matrix, out=out[rows])
    return out


@torch.library.custom_op("npu::_matmul_by_depth", mutates_args=())
def by_depth(x: Tensor, weight: Tensor, ends: Tensor) -> Tensor:
    out = x.new_empty(len(ends), len(x), weight.size(1))
    for part, product in zip(_spans(ends.tolist(), x.size(1)), out, strict=True):
        torch.mm(x[:, part], weight[part], out=product)
    return out


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _by_rows_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, weight, ends = ctx.saved_tensors
    return by_rows(grad, weight.mT, ends), by_depth(x.mT, grad, ends), None


def _by_depth_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, weight, ends = ctx.saved_tensors
    return by_rows(weight, grad.mT, ends).mT, by_rows(x.mT, grad, ends), None


by_rows.register_fake(lambda x, weight, ends: x.new_empty(x.size(0), weight.size(2)))
by_depth.register_fake(lambda x, weight, ends: x.new_empty(ends.size(0), x.size(0), weight.size(1)))
by_rows.register_autograd(_by_rows_backward, setup_context=_save)
by_depth.register_autograd(_by_depth_backward, setup_context=_save)


def _one(tensors: list[Tensor]) -> Tensor:
    """One tensor with the groups along its first dimension, from that or from a tensor for each."""
    return tensors[0] if len(tensors) == 1 else torch.stack(tensors)


def _cut(
    x: list[Tensor],
    weight: list[Tensor],
    bias: list[Tensor] | None,
    groups: Any,
    group_type: int,
    are_sizes: bool,
    apart: bool,
) -> list[Tensor]:
    if len(x) != 1 or x[0].dim() != 2 or groups is None:
        raise ValueError(f"With group_type {group_type}, npu_grouped_matmul takes one matrix x, and a group_list.")
    if isinstance(groups, Tensor):
        ends = groups.cumsum(0) if are_sizes else groups
    else:
        ends = torch.tensor(groups := list(itertools.accumulate(groups)) if are_sizes else groups)
    count, addend = ends.size(0), _one(bias).reshape(ends.size(0), -1) if bias else None
    if group_type == 2:
        out = by_depth(x[0], torch.cat(weight), ends)
        out = out if addend is None else out + addend[:, None].to(out.dtype)
        return [part.clone() for part in out] if apart else [out]
    matrices = _one(weight) if len(weight) > 1 or weight[0].dim() == 3 else weight[0][None]
    torch._check(matrices.size(0) == count, lambda: f"There are {count} groups, but {matrices.size(0)} weights")
    out = by_rows(x[0], matrices, ends)
    if addend is not None:
        out = out + by_rows(out.new_ones(out.size(0), 1), addend[:, None].to(out.dtype), ends)
    if not apart:
        return [out]
    limits = ends.tolist() if isinstance(groups, Tensor) else groups
    return [out.narrow_copy(0, start, end - start) for start, end in itertools.pairwise([0, *limits])]


def _schema(group_list: str) -> str:
    unused = "".join(f"Tensor[]? {name}=None, " for name in QUANTISATION.split())
    keywords = f"Tensor[]? bias=None, {unused}{group_list}? group_list=None, int split_item=0, int? group_type=None"
    keywords += ", int group_list_type=0, int? act_type=0, ScalarType? output_dtype=None"
    return f"(Tensor[] x, Tensor[] weight, *, {keywords}) -> Tensor[]"


@operator(_schema("Tensor"), multiplies=True)
def npu_grouped_matmul(
    x: list[Tensor],
    weight: list[Tensor],
    *,
    bias: list[Tensor] | None = None,
    group_list: Any = None,
    split_item: int = 0,
    group_type: int | None = None,
    group_list_type: int = 0,
    output_dtype: torch.dtype | None = None,
    **quantisation: Any,
) -> list[Tensor]:
    """Computes `x @ weight + bias` for each of several groups, such as experts, and returns a list of tensors.

    With `group_type` -1, the lists hold one tensor for each group. With 0, `group_list` divides the rows of one matrix
    `x`, and rows past the last group give zeros. With 2, it divides the inner dimension. The default is 0 if there is a
    `group_list`, and -1 otherwise.

    `group_list` holds cumulative ends, or sizes if `group_list_type` is 1. If it is on the device, the op waits for it.
    `split_item` 0 and 1 return a tensor for each group, and 2 and 3 return one tensor for all. The quantisation
    arguments and `act_type` raise `NotImplementedError`.
    """
    refuse("npu_grouped_matmul", **{name: value or None for name, value in quantisation.items()})
    group_type = group_type if group_type is not None else -1 if group_list is None else 0
    for name, value, choices in [
        ("split_item", split_item, (0, 1, 2, 3)),
        ("group_type", group_type, (-1, 0, 2)),
        ("group_list_type", group_list_type, (0, 1)),
    ]:
        if value not in choices:
            raise ValueError(f"{name} is {value}. Choose among {choices}.")
    if group_type != -1:
        results = _cut(x, weight, bias, group_list, group_type, group_list_type == 1, split_item < 2)
    else:
        results = [a @ b for a, b in zip(x, weight, strict=True)]
        results = [y + addend.to(y.dtype) for y, addend in zip(results, bias, strict=True)] if bias else results
        results = results if split_item < 2 else [torch.cat(results)]
    return [result.to(output_dtype or result.dtype) for result in results]


operator(_schema("int[]"), multiplies=True, overload="List")(npu_grouped_matmul)
