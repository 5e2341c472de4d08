"""Judges a quantised layer by its library's own dequantised weight, multiplied in float64."""

import torch


def assert_linear(actual, x, weight, bias=None, tolerance=None):
    """The norm of the error is within two roundings to the dtype."""
    x, weight = x.detach().cpu(), weight.detach().cpu()
    expected = torch.nn.functional.linear(x.double(), weight.double(), None if bias is None else bias.cpu().double())
    assert (actual.device.type, actual.dtype, actual.shape) == ("npu", x.dtype, expected.shape)
    tolerance = tolerance or max(2 * torch.finfo(x.dtype).eps, 1e-6)
    assert (actual.detach().cpu() - expected).norm() <= tolerance * expected.norm()
