"""distilgpt2 fine-tunes in mixed precision as it does in float32."""

import copy
import functools
import math
import os

import pytest
import torch
import transformers

import npukit  # noqa: F401

NAME = "distilbert/distilgpt2"
LENGTH = 64 if os.environ.get("TEST_EVERYTHING") == "1" else 12
TEXT = """
A ledger of the harbour lists each ship by the day that it came in, with its cargo, its master and the port that it
had sailed from. In the winter of that year the river froze, and for nine weeks nothing moved but sledges. The clerk
filled the empty pages with notes on the weather, the price of bread, and the birds that he saw from his window. When
the ice broke at last, eleven vessels were waiting at the bar, and he worked through two nights to enter them all.
Historians value those notes more than the lists, since no other record of the town's daily life has come down from
that time.
"""


@functools.cache
def pretrained():
    tokens = torch.tensor(transformers.AutoTokenizer.from_pretrained(NAME)(TEXT)["input_ids"])
    return transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32), tokens


@functools.cache
def fine_tune(dtype, poisoned_step=None, steps=30):
    """The losses, and the steps that left the weights as they were."""
    start, tokens = pretrained()
    model = copy.deepcopy(start).to("npu").train()
    samples, watched = tokens.to("npu").unfold(0, LENGTH, 1), model.transformer.ln_f.weight
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    scaler = torch.amp.GradScaler("npu", init_scale=1024.0, enabled=dtype == torch.float16)
    torch.manual_seed(0)
    losses, skipped = [], []
    for step in range(steps):
        batch, before = samples[torch.randint(len(samples), (2,))], watched.detach().clone()
        with torch.autocast("npu", dtype, enabled=dtype != torch.float32):
            output = model(batch, labels=batch)
        assert output.logits.dtype == dtype
        scaler.scale(output.loss).backward()
        if step == poisoned_step:
            model.transformer.h[2].mlp.c_fc.weight.grad[5, 7] = math.inf
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        losses.append(output.loss.item())
        skipped += [step] * torch.equal(watched, before)
    return losses, skipped


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_the_loss_ends_near_that_of_float32(dtype):
    (losses, skipped), (expected, _) = fine_tune(dtype), fine_tune(torch.float32)
    print(f"{dtype}: from {losses[0]:.4f} to {losses[-1]:.4f}; float32: from {expected[0]:.4f} to {expected[-1]:.4f}")
    assert sum(expected[-5:]) < 0.9 * sum(expected[:5])
    assert losses[-1] == pytest.approx(expected[-1], rel=0.02) and not skipped


def test_an_infinite_gradient_skips_one_step():
    losses, skipped = fine_tune(torch.float16, poisoned_step=2, steps=5)
    assert skipped == [2] and all(map(math.isfinite, losses))
