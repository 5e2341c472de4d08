"""Seeded random graphs of views, arithmetic, reductions and indexing, compiled against eager mode."""

import os
import random

import pytest
import torch

from inductor.tests.steps import REAL_STEPS, like, places
from inductor.tests.support import check, randn

# The last two have a repeat whose index Inductor would invert.
SEEDS = range(300) if os.environ.get("TEST_EVERYTHING") == "1" else [*range(16), 48, 248]


@pytest.mark.parametrize("seed", SEEDS)
def test_graph(seed):
    draw = random.Random(seed)
    plan = [(draw.choice(REAL_STEPS), -draw.randint(1, 2), draw.randrange(i + 2), draw.randrange(3)) for i in range(8)]

    def function(*values):
        for step, first, second, d in plan:
            values = (*values, step(values[first], values[second], d))
        return values[-1], values[-2], values[5]

    shape, trains = [draw.choice([2, 3, 4, 6, 8, 17, 40]) for _ in range(3)], seed % 2 == 0
    inputs = randn(*shape, grad=trains), randn(*shape[::-1], grad=trains).transpose(0, 2)
    # In float64, no rounding takes a value across a threshold, and so the tolerance can be tight.
    check(
        function, *(x.detach().double().requires_grad_(trains) for x in inputs), dynamic=seed % 8 == 1, tolerance=1e-7
    )


SCATTERS = {
    "index_add": lambda x, source: x.index_add(0, places(x, 0)[1:], like(x, source)),
    "index_put": lambda x, source: x.index_put((places(x, 0)[1:],), like(x, source)),
    "slice_scatter": lambda x, source: x.slice_scatter(like(x[1:], source), 0, 1),
}


@pytest.mark.parametrize("rows", [6, 1201])
@pytest.mark.parametrize("name", SCATTERS)
def test_a_scatter_overwrites_nothing_that_is_still_read(name, rows):
    def function(x):
        scatter, alone, first, second = SCATTERS[name], x.cumsum(0), x.softmax(0), x.softmax(1)
        whole, kept = torch.cat([first, x.sin()], 1), torch.cat([second, x.cos()], 1)
        return scatter(alone, alone), scatter(whole, first), first + 1, scatter(second, x), kept

    check(function, randn(rows, 32, dtype=torch.float64))


@pytest.mark.parametrize("source", [torch.clone, torch.neg, lambda rows: rows.neg().t().t()], ids=range(3))
def test_an_input_can_be_shifted_within_itself(source):
    def shift(x, y):
        x[1:] = source(x[:-1])
        y[places(y, 0)[2:]] = source(y[:-1])

    check(shift, randn(1201, 32), randn(1201, 32))
