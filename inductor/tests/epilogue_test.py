"""What a convolution takes over from the ops after it."""

import pytest
import torch
import torch.nn.functional as F

from inductor.tests.support import check, randn

FOLDED = "convolution_with_epilogue"


def norm(x, terms):
    mean, variance, weight, bias = terms
    return F.batch_norm(x, mean, variance.abs() + 0.1, weight, bias)


def block(x, first, second, shortcut, terms):
    y = norm(F.conv2d(x, first, stride=2, padding=1), terms).relu()
    y = norm(F.conv2d(y, second, terms[0]), terms)
    return (y + norm(F.conv2d(x, shortcut, stride=2), terms)).relu()


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_a_residual_block_is_its_convolutions(layout, dynamic):
    tensors = randn(2, 5, 11, 9), randn(7, 5, 3, 3), randn(7, 7, 1, 1), randn(7, 5, 1, 1)
    inputs = [tensor.contiguous(memory_format=layout) for tensor in tensors]
    launches = check(block, *inputs, randn(4, 7), tolerance=1e-3, dynamic=dynamic)
    copies = int(layout == torch.channels_last)  # Of the graph's output, to the strides that torch traced.
    assert launches[FOLDED] == 3 and sum("relu" in name for name in launches) == copies


# The function of a convolution's result, of a number for each channel and of its like, and whether that folds.
ENDINGS = {
    "relu": (lambda y, c, z: y.relu(), True),
    "a scale alone": (lambda y, c, z: c * y, True),
    "a difference, scaled": (lambda y, c, z: (y - c) * c, True),
    "a sum with a transposed tensor": (lambda y, c, z: z.mT + y, True),
    "a difference the other way": (lambda y, c, z: (c - y).relu(), False),
    "a sum with a factor": (lambda y, c, z: torch.add(y, c, alpha=3).relu(), False),
    "a number for each column": (lambda y, c, z: (y + c.flatten()).relu(), False),
    "a wider dtype": (lambda y, c, z: (y + c.double()).relu(), False),
    "a sum with itself": (lambda y, c, z: (y + y).relu(), False),
    "a second use": (lambda y, c, z: (y.relu(), y), False),
    "a loop that follows anyway": (lambda y, c, z: (y + c).tanh(), False),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_endings(ending):
    function, folds = ENDINGS[ending]
    inputs = randn(2, 3, 6, 6), randn(6, 3, 3, 3), randn(6, 1, 1), randn(2, 6, 6, 6)
    launches = check(lambda x, w, *rest: function(F.conv2d(x, w, padding=1), *rest), *inputs, tolerance=1e-4)
    assert (FOLDED in launches) == folds


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_gradients_and_other_ranks(rank):
    convolve = getattr(F, f"conv{rank}d")
    x, weight, bias = randn(2, 3, *[5] * rank, grad=True), randn(4, 3, *[2] * rank, grad=True), randn(4, grad=True)
    assert FOLDED in check(lambda *inputs: convolve(*inputs).relu(), x, weight, bias, tolerance=1e-4)


def test_relu_keeps_a_nan():
    x = randn(1, 2, 4, 4)
    x[0, 0, 0, 0] = torch.nan
    check(lambda x, w: F.conv2d(x, w).relu(), x, randn(3, 2, 1, 1), tolerance=1e-4)
