"""Small models of many families take ten optimizer steps, whose losses follow the CPU's."""

import pytest

from tests.families import FAMILIES, trainer


@pytest.mark.parametrize("family", FAMILIES)
def test_losses_follow_the_cpu(family):
    losses = trainer(family)
    assert losses("npu") == pytest.approx(losses("cpu"), rel=1e-3)
