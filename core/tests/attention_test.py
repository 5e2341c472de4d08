"""Attention with padding masks."""

import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import npukit  # noqa: F401
from core.tests.support import assert_close, assert_equal, check

pytestmark = pytest.mark.usefixtures("seeded")


def test_attention_row_with_every_key_masked():
    """Catches attention that gives NaN, not zeros, for a query that may see nothing."""
    qkv = torch.randn(3, 2, 2, 6, 16)
    mask = torch.ones(6, 6, dtype=torch.bool).tril()
    mask[:, :2] = False  # left padding: queries 0 and 1 see no key

    def attend(device):
        leaf = qkv.to(device, copy=True).requires_grad_()
        out = F.scaled_dot_product_attention(*leaf, attn_mask=mask.to(device))
        return out, torch.autograd.grad(out.sum(), leaf)[0]

    (out, grad), (expected_out, expected_grad) = attend("npu"), attend("cpu")
    assert_equal(out[:, :, :2], torch.zeros(2, 2, 2, 16))
    assert grad.isfinite().all()
    assert_close(out, expected_out)
    assert_close(grad, expected_grad)


def test_a_transformer_encoder_in_inference_stays_on_the_device():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 24, batch_first=True), 2).eval()
    padding = torch.arange(5) >= torch.tensor([[5], [3]])
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        check(lambda x, pad: model.to(x.device)(x, src_key_padding_mask=pad)[~pad], torch.randn(2, 5, 16), padding)
