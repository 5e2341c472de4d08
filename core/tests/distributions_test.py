"""What the device's random numbers add up to. They differ from the CPU's, so they cannot be compared one by one."""

import math

import pytest
import torch
from torch import distributions

import npukit  # noqa: F401

pytestmark = pytest.mark.usefixtures("seeded")


def parameters(*values, dtype):
    return [torch.tensor(value, dtype=dtype, device="npu") for value in values]


CONTINUOUS = {
    distributions.Normal: (1.0, 2.0),
    distributions.Uniform: (-1.0, 3.0),
    distributions.Exponential: (2.0,),
    distributions.Cauchy: (0.5, 2.0),
    distributions.LogNormal: (0.0, 0.5),
    distributions.Laplace: (0.0, 1.0),
    distributions.Gumbel: (0.0, 1.0),
    distributions.Gamma: (0.75, 2.0),
}
DISCRETE = {
    distributions.Bernoulli: (0.25,),
    distributions.Geometric: (0.25,),
    distributions.Poisson: (3.0,),
    distributions.Binomial: (9.0, 0.25),
    distributions.Categorical: ([0.5, 0.0, 0.125, 0.375],),
}
DRAWS = 40_000
# Kolmogorov's bound, which a right sampler passes for all but one seed in a million.
LARGEST_GAP = math.sqrt(math.log(2e6) / 2 / DRAWS)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("family", [*CONTINUOUS, *DISCRETE], ids=lambda family: family.__name__)
def test_distributions(family, dtype):
    values = (CONTINUOUS | DISCRETE)[family]
    draws = family(*parameters(*values, dtype=dtype)).sample([DRAWS]).cpu().double()
    exact = family(*(torch.tensor(value, dtype=torch.float64) for value in values))
    if family in CONTINUOUS:
        points = draws.sort().values[DRAWS // 50 :: DRAWS // 50]
        expected = exact.cdf(points)
    else:
        points = torch.arange(int(draws.max()) + 1.0)
        expected = exact.log_prob(points).exp().cumsum(0)
    # Draws are rounded to the dtype, and so is the uniform number behind some of them.
    slack = 2 * torch.finfo(dtype).eps
    assert ((draws[:, None] <= points).double().mean(0) - expected).abs().max() < LARGEST_GAP + slack


@pytest.mark.parametrize(
    "values", [(0.01,), (9.9,), (10.0,), (400.0,), (20.0, 0.5), (19.0, 0.5), (1e4, 1e-3), (300.0, 0.99), (300.0, 0.7)]
)
def test_each_count_is_as_frequent_as_it_should_be(values):
    """On both sides of the mean at which rejection takes over from inversion."""
    family = distributions.Poisson if len(values) == 1 else distributions.Binomial
    draws = family(*parameters(*values, dtype=torch.float32)).sample([300_000]).cpu().long()
    seen = draws.bincount()
    exact = family(*(torch.tensor(value, dtype=torch.float64) for value in values))
    expected = len(draws) * exact.log_prob(torch.arange(len(seen)).double()).exp()
    assert ((seen - expected).abs() < 5 * expected.sqrt() + 3).all()


def test_counts_of_extreme_parameters():
    rates = torch.tensor([3e38, torch.inf, 1e-45])
    assert torch.poisson(rates.npu()).tolist() == [rates[0].item(), math.inf, 0]
    trials, p = parameters([3e38, 5, 0.5], [0.5, torch.nan, 0.5], dtype=torch.float32)
    torch.testing.assert_close(torch.binomial(trials, p).cpu(), torch.tensor([1.5e38, torch.nan, 0]), equal_nan=True)
    for bad in (-1, torch.nan):
        with pytest.raises(RuntimeError, match="invalid Poisson rate"):
            torch.poisson(torch.tensor([1.0, bad], device="npu"))


def test_counts_at_the_ends_of_their_ranges():
    trials, p = parameters([0, 7, 7, 1e6], [0.5, 0, 1, 0.25], dtype=torch.float32)
    draws = torch.binomial(trials.expand(999, 4), p.expand(999, 4)).cpu()
    assert (draws[:, :3] == torch.tensor([0, 0, 7])).all()
    assert draws[:, 3].mean() == pytest.approx(25e4, abs=70) and draws[:, 3].std() == pytest.approx(433, rel=0.1)
    draws = torch.poisson(torch.tensor([0, 1e6], device="npu").expand(999, 2)).cpu()
    assert draws[:, 0].max() == 0
    assert draws[:, 1].mean() == pytest.approx(1e6, abs=160) and draws[:, 1].std() == pytest.approx(1000, rel=0.1)


@pytest.mark.parametrize("replacement", [False, True])
def test_multinomial_never_picks_a_weight_of_zero(replacement):
    weights = torch.zeros(64, 65536, device="npu")
    weights[:, 123], weights[:, 40_000] = 1e-30, 1e-38
    assert set(torch.multinomial(weights, 2, replacement).flatten().tolist()) <= {123, 40_000}


def test_multinomial_never_picks_zero_probability():
    """Catches sampling that picks an impossible entry when a random draw is exactly zero."""
    weights = torch.zeros(64, 65536, device="npu")
    weights[:, 123] = weights[:, 40_000] = 0.5
    # A 24-bit uniform is zero once in 17 million draws, so this takes 134 million.
    picks = torch.cat([torch.multinomial(weights, 1) for _ in range(32)])
    assert set(picks.flatten().tolist()) == {123, 40_000}
