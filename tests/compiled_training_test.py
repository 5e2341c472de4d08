"""Compiled with no C++ compiler to be found, small models train as they do in eager mode."""

import pytest
import torch

import npukit
from tests.families import FAMILIES, trainer

MARKS = {"llama": pytest.mark.smoke, "resnet": pytest.mark.smoke}


@pytest.mark.parametrize("family", [pytest.param(family, marks=MARKS.get(family, ())) for family in FAMILIES])
def test_losses_follow_eager_mode(family, monkeypatch, tmp_path):
    for name, value in {"PATH": tmp_path, "CXX": tmp_path / "absent", "TORCHINDUCTOR_CACHE_DIR": tmp_path}.items():
        monkeypatch.setenv(name, str(value))
    torch._dynamo.reset()
    losses = trainer(family)
    expected = losses("npu")
    npukit.reset_counts()
    with torch._dynamo.config.patch(allow_rnn=True):  # Or else Dynamo leaves an LSTM to eager mode.
        assert losses("npu", torch.compile) == pytest.approx(expected, rel=1e-3)
    kinds = {name.partition("_")[0] for name in npukit.launch_counts()}
    assert "fused" in kinds and "unfused" not in kinds
