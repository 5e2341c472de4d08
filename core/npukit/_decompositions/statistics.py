"""Order statistics, counts and distances."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from npukit._decompositions.registry import FLOATS, REAL, DeclinedError, decomposition, widened, widest_float

NUMBERS = REAL - {torch.bool}
Pair = tuple[Tensor, Tensor]


def sorted_along(x: Tensor, dim: int, op: str) -> Pair:
    x = torch.atleast_1d(x)
    torch._check_index(x.size(dim) > 0, lambda: f"{op}(): Expected reduction dim {dim} to have non-zero size.")
    values, indices = x.sort(dim=dim, stable=True)
    return values, indices


def pick(x: Tensor, ordered: Pair, rank: Tensor, dim: int, keepdim: bool) -> Pair:
    values, indices = (part.gather(dim, rank) for part in ordered)
    return (values, indices) if keepdim and x.dim() else (values.squeeze(dim), indices.squeeze(dim))


@decomposition("kthvalue.values", NUMBERS)
def kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Pair:
    ordered = sorted_along(x, dim, "kthvalue")
    torch._check(
        1 <= k <= ordered[0].size(dim), lambda: f"kthvalue(): selected number k out of range for dimension {dim}"
    )
    return pick(x, ordered, torch.full_like(ordered[1].narrow(dim, 0, 1), k - 1), dim, keepdim)


def median_along(x: Tensor, dim: int, keepdim: bool, skips_nan: bool) -> Pair:
    ordered = sorted_along(x, dim, "median")
    numbers = (~ordered[0].isnan()).sum(dim, keepdim=True)  # NaN sorts last.
    middle = (numbers - 1).clamp(min=0) // 2
    return pick(
        x, ordered, middle if skips_nan else torch.where(numbers < ordered[0].size(dim), numbers, middle), dim, keepdim
    )


def median_of_all(x: Tensor, skips_nan: bool) -> Tensor:
    return (
        median_along(x.reshape(-1), 0, False, skips_nan)[0]
        if x.numel()
        else x.new_full((), math.nan, dtype=torch.float32).to(x.dtype)
    )


decomposition("median", NUMBERS)(lambda x: median_of_all(x, False))
decomposition("nanmedian", NUMBERS)(lambda x: median_of_all(x, True))
decomposition("median.dim_values", NUMBERS)(lambda x, dim, keepdim=False: median_along(x, dim, keepdim, False))
decomposition("nanmedian.dim_values", NUMBERS)(lambda x, dim, keepdim=False: median_along(x, dim, keepdim, True))


@decomposition("mode mode.values")
def mode(x: Tensor, dim: int = -1, keepdim: bool = False) -> Pair:
    ordered = sorted_along(x, dim, "mode")
    values = ordered[0].movedim(dim, -1)
    places = torch.arange(values.size(-1), device=x.device)
    starts = torch.where(values != values.roll(1, -1), places, 0).cummax(-1).values
    # The end of the first of the longest runs.
    return pick(x, ordered, (places - starts).argmax(-1, keepdim=True).movedim(-1, dim), dim, keepdim)


def runs(flat: Tensor, wants_counts: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The first of each run of equal rows, the run of each row, and the lengths."""
    begins = torch.ones(len(flat), dtype=torch.bool, device=flat.device)
    begins[1:] = (flat[1:] != flat[:-1]).any(tuple(range(1, flat.dim())))
    starts = begins.nonzero()[:, 0]
    counts = starts.diff(append=starts.new_full((1,), len(flat))) if wants_counts else starts.new_empty(0)
    return flat[starts], begins.cumsum(0) - 1, counts


@decomposition("_unique2")
def unique(
    x: Tensor, ordered: bool = True, wants_inverse: bool = False, wants_counts: bool = False
) -> tuple[Tensor, ...]:
    flat, order = x.reshape(-1).sort()
    values, run, counts = runs(flat, wants_counts)
    return (
        values,
        torch.empty_like(run).scatter_(0, order, run).view(x.shape) if wants_inverse else run[:0].clone(),
        counts,
    )


decomposition("_unique")(lambda x, ordered=True, wants_inverse=False: unique(x, ordered, wants_inverse)[:2])


@decomposition("unique_dim")
def unique_slices(
    x: Tensor, dim: int, ordered: bool = True, inverse: bool = False, counts: bool = False
) -> tuple[Tensor, ...]:
    if x.numel() == 0 or x.dim() == 0:
        raise DeclinedError
    slices = x.movedim(dim, 0)
    order = torch.arange(len(slices), device=x.device)
    for column in reversed(slices.reshape(len(slices), -1).unbind(1)):
        order = order[column[order].argsort(stable=True)]
    values, run, lengths = runs(slices[order], True)
    return values.movedim(0, dim), torch.empty_like(run).scatter_(0, order, run), lengths


@decomposition("unique_consecutive")
def unique_consecutive(
    x: Tensor, wants_inverse: bool = False, wants_counts: bool = False, dim: int | None = None
) -> tuple[Tensor, ...]:
    if dim is None or (dim == 0 and x.dim() == 1):
        values, run, counts = runs(x.reshape(-1), wants_counts)
        return values, run.view(x.shape) if wants_inverse else run[:0].clone(), counts
    if x.numel() == 0 or x.dim() == 0:
        raise DeclinedError
    values, run, counts = runs(x.movedim(dim, 0), True)
    return values.movedim(0, dim), run, counts


@decomposition("bincount", NUMBERS - FLOATS)
def bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    torch._check(minlength >= 0, lambda: "minlength should be >= 0")
    least, greatest = map(int, x.aminmax()) if x.numel() else (0, -1)
    torch._check(x.dim() == 1 and least >= 0, lambda: "bincount only supports 1-d non-negative integral inputs.")
    if weights is None or x.numel() == 0:
        weights = torch.ones_like(x, dtype=torch.long)
    elif weights.dtype != torch.float32:
        weights = weights.double()
    torch._check(weights.shape == x.shape, lambda: "weights should be 1-d and have the same length as input")
    return weights.new_zeros(max(greatest + 1, minlength)).index_add_(0, x.long(), weights)


@decomposition("histc histc.out", NUMBERS)
def histc(x: Tensor, bins: int = 100, low: float = 0, high: float = 0) -> Tensor:
    torch._check(bins > 0, lambda: "bins must be > 0")
    if low == high and x.numel():
        low, high = map(float, x.aminmax())
    if low == high:
        low, high = low - 1, high + 1
    torch._check(
        math.isfinite(low) and math.isfinite(high), lambda: f"torch.histc: range of [{low}, {high}] is not finite"
    )
    torch._check(low < high, lambda: "torch.histc: max must be larger than min")
    flat = (widened(x) if x.is_floating_point() else x.to(widest_float(x))).reshape(-1)
    bucket = ((flat - low) * bins / (high - low)).long().clamp_(0, bins - 1)
    return bucket.new_zeros(bins).index_add_(0, bucket, ((flat >= low) & (flat <= high)).long()).to(x.dtype)


@decomposition("_logcumsumexp _logcumsumexp.out", FLOATS)
def logcumsumexp(x: Tensor, dim: int) -> Tensor:
    # Doubling the reach each round, since no single shift keeps every prefix in range.
    sums = torch.atleast_1d(widened(x)).clone(memory_format=torch.contiguous_format)
    rows, reach = sums.movedim(dim, 0), 1
    while reach < len(rows):
        rows[reach:] = torch.logaddexp(rows[reach:], rows[:-reach])
        reach *= 2
    return sums.view(x.shape).to(x.dtype)


@decomposition("norm.out norm.dtype_out", FLOATS)
def norm(
    x: Tensor, p: float | None, dim: Sequence[int], keepdim: bool = False, *, dtype: torch.dtype | None = None
) -> Tensor:
    if x.numel() == 0:
        raise DeclinedError
    result: Tensor = torch.linalg.vector_norm(x.to(dtype or x.dtype), 2 if p is None else p, dim or None, keepdim)
    return result


def blocks_of(rows: Tensor, others: Tensor) -> tuple[Tensor, ...]:
    """Few enough rows at a time that their differences from all the others stay small."""
    return rows.split(max((1 << 24) // max(others.numel(), 1), 1), -2)


@decomposition("_cdist_forward", {torch.float32, torch.float64})
def cdist(a: Tensor, b: Tensor, p: float, compute_mode: int | None) -> Tensor:
    if a.size(-1) == 0:
        raise DeclinedError
    parts = [torch.linalg.vector_norm(rows.unsqueeze(-2) - b.unsqueeze(-3), p, -1) for rows in blocks_of(a, b)]
    return torch.cat(parts, -2).contiguous()


def distance_slope(gap: Tensor, distance: Tensor, p: float) -> Tensor:
    if p == math.inf:
        return gap.sign() * (gap.abs() == distance)
    return torch.where((gap == 0) | (p == 0), 0, gap.sign() * (gap.abs() / distance) ** (p - 1))


@decomposition("_cdist_backward", {torch.float32, torch.float64})
def cdist_backward(grad: Tensor, a: Tensor, b: Tensor, p: float, distances: Tensor) -> Tensor:
    blocks = zip(*(blocks_of(tensor, b) for tensor in (a, grad, distances)), strict=True)
    parts = [
        (distance_slope(rows.unsqueeze(-2) - b.unsqueeze(-3), distance[..., None], p) * seed[..., None]).sum(-2)
        for rows, seed, distance in blocks
    ]
    return torch.cat(parts, -2)


def pairs_of(x: Tensor) -> tuple[Tensor, ...]:
    return torch.triu_indices(len(x), len(x), 1, device=x.device).unbind()


@decomposition("_pdist_forward", {torch.float32, torch.float64})
def pdist(x: Tensor, p: float = 2) -> Tensor:
    return cdist(x, x, p, None)[pairs_of(x)]


@decomposition("_pdist_backward", {torch.float32, torch.float64})
def pdist_backward(grad: Tensor, x: Tensor, p: float, distances: Tensor) -> Tensor:
    def square(values: Tensor) -> Tensor:
        upper = x.new_zeros(len(x), len(x)).index_put_(pairs_of(x), values)
        return upper + upper.t()

    return cdist_backward(square(grad), x, x, p, square(distances))
