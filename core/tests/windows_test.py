"""The gradients of pooling, padding and interpolation, which are gathered where that pays and scattered elsewhere."""

import itertools

import pytest
import torch
import torch.nn.functional as F

from core.tests.support import check

pytestmark = pytest.mark.usefixtures("seeded")

LAYOUTS = [torch.contiguous_format, torch.channels_last]


def images(layout, height=11, width=14):
    return torch.randn(2, 3, height, width).contiguous(memory_format=layout).requires_grad_()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("size", [1, 2, 3, (3, 2), (1, 9), 5])
def test_max_pool(size, layout):
    half = torch.tensor(size).expand(2) // 2
    for stride, padding, ceil_mode in itertools.product([1, 2, 3, (2, 1), 4], [0, half.tolist()], [False, True]):
        check(lambda x, *window: F.max_pool2d(x, *window), images(layout), size, stride, padding, 1, ceil_mode)


def test_max_pool_without_a_batch_and_of_an_empty_one():
    for sizes in [(3, 5, 4), (0, 3, 5, 4), (1, 1, 1)]:
        check(lambda x: F.max_pool2d(x, 3, 2, 1), torch.randn(sizes, requires_grad=True))


RESAMPLINGS = {
    "overlapping average": lambda x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
    "average with gaps": lambda x: F.avg_pool2d(x, 2, 5),
    "adaptive average": lambda x: F.adaptive_avg_pool2d(x, (4, 30)),
    "many outputs for each input": lambda x: F.interpolate(x, scale_factor=10, mode="bilinear"),
    "unused inputs": lambda x: F.interpolate(x, 3),
    "reflection": lambda x: F.pad(x, (3, -2, 0, 5), "reflect"),
    "many outputs for the edges": lambda x: F.pad(x, (40, 0, 1, 1), "replicate"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", RESAMPLINGS)
def test_resampling(name, layout):
    check(RESAMPLINGS[name], images(layout), rtol=1e-4, atol=1e-4)
