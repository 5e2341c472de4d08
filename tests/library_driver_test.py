"""The example driver, whose chip has only a library of contiguous kernels, does a transformer's arithmetic."""

import pytest
import torch

import npukit
from tests.families import FAMILIES, trainer

# What it has no kernel for: strides, gathers, scatters and their checks.
ADDRESSING = {f"instruction::{name}" for name in ("load", "store", "atomic", "index", "check_index", "assert")}


@pytest.mark.parametrize("family", ["llama", "gpt2", "bert"])
def test_a_transformer_runs(family):
    build, sample = FAMILIES[family]
    model, batch = build().eval(), sample()
    with torch.no_grad():
        expected = model(**batch).logits
        npukit.reset_counts()
        logits = model.to("npu")(**{name: value.to("npu") for name, value in batch.items()}).logits
    torch.testing.assert_close(logits.cpu(), expected, rtol=1e-4, atol=1e-5)
    assert npukit.fallback_counts().keys() <= ADDRESSING and "matmul" in npukit.launch_counts()


def test_a_transformer_trains():
    losses = trainer("llama")
    assert losses("npu") == pytest.approx(losses("cpu"), rel=1e-3)


def test_what_the_library_lacks_is_a_fallback_that_names_it(monkeypatch):
    x = torch.linspace(0, 1, 8).to("npu")
    monkeypatch.setenv("NPUKIT_FALLBACK", "error")
    ours, theirs = (torch.nn.functional.silu(y.view(2, 4) + y[:4]).sum(1).cpu() for y in (x, x.cpu()))
    torch.testing.assert_close(ours, theirs)
    with pytest.raises(NotImplementedError, match="aten::atan would run on the CPU, because npu:0 lacks atan"):
        x.atan()
    with pytest.raises(NotImplementedError, match="has no float64"):
        x.double()


def test_a_bad_index_is_an_error():
    with pytest.raises(IndexError, match="index 9 is out of range for a dimension of size 3"):
        torch.ones(3, device="npu")[torch.tensor([9], device="npu")].cpu()


def test_attention_finishes_without_an_instruction_that_it_needs():
    q = torch.ones(1, 1, 64, 4, device="npu")
    dropped = torch.nn.functional.scaled_dot_product_attention(q, q, q, dropout_p=0.5).cpu()
    assert dropped.std() > 0 and dropped.mean().item() == pytest.approx(1, abs=0.1)
    assert "instruction::philox" in npukit.fallback_counts()
