"""Compiled code keeps the care that the CPU's eager kernels take with extreme values."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch._inductor.utils import run_and_get_code

from core.tests.support import PRODUCTS
from inductor.tests.support import check_against_cpu, fused


def spreads(x):
    whole = x.double() if x.is_cpu else x  # Over a whole float32 tensor, the CPU rounds the mean.
    return (
        whole.var().to(x.dtype),
        whole.std().to(x.dtype),
        x.var(1),
        torch.std_mean(x, 1)[0],
        torch.var_mean(x[:, :9], 0, correction=0)[0],
    )


@pytest.mark.parametrize("dynamic", [False, True])
def test_variance_neither_overflows_nor_underflows_nor_cancels(options, dynamic):
    scales_and_shifts = [(1, 0), (1e17, 0), (1e30, 3), (5e37, 0), (1e-25, 3), (1e-36, 0), (0.1, 1e6)]
    samples = [(torch.randn(4, 250_000) + shift) * scale for scale, shift in scales_and_shifts]
    for x in [*samples, torch.full((4, 250_000), 1e20)]:
        check_against_cpu(spreads, x, rtol=1e-5, atol=0, dynamic=dynamic, options=options)


def test_variance_of_bfloat16_does_not_overflow():
    check_against_cpu(spreads, (torch.randn(4, 5000) * 1e18).bfloat16())


def test_mean_beside_a_variance_does_not_overflow():
    check_against_cpu(lambda x: torch.std_mean(x, 1, keepdim=True), (torch.rand(3, 1000) + 1) * 1e38)


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
def test_variance_of_special_values():
    x = torch.tensor([[3e38, -3e38, -3e38, -3e38], [1, 2, math.inf, 3], [1, math.nan, 2, 3], [0, 0, 0, 0]])
    check_against_cpu(lambda x: (x.var(1), x.std(1), x[:, :0].var(1), x[:, :1].std(1), x[2].var(correction=5)), x)


def test_the_gradient_of_a_large_deviation():
    check_against_cpu(lambda x: x.std(1), (torch.randn(3, 1000) * 1e25).requires_grad_())


def test_a_variance_fuses():
    launches = check_against_cpu(lambda x: (x - x.mean(1, keepdim=True)) / x.std(1, keepdim=True), torch.randn(33, 130))
    assert fused(launches) == sum(launches.values()) == 1


def test_a_norm_keeps_the_shorter_variance():
    _, (code,) = run_and_get_code(torch.compile(F.group_norm), torch.randn(2, 4, 50).to("npu"), 2)
    assert code.count("= reduce.sum") == 2


@pytest.mark.parametrize("name", PRODUCTS)
def test_a_factor_of_zero_ignores_nan_in_its_term(name, options):
    def function(good, bad):
        product = PRODUCTS[name]
        without_product = product(good, bad, good, alpha=0, beta=2)
        without_addend = product(bad, good, good, alpha=2, beta=0)
        return without_product + 1, without_addend + 1, product(bad, bad, bad, alpha=0, beta=0)

    check_against_cpu(function, torch.randn(99, 99).round(), torch.full((99, 99), math.nan), options=options)


def test_a_fused_special_function_takes_its_input_rounded():
    # The product is below 1, and rounds to it in float16.
    a = torch.full((4,), 1 + 2**-10, dtype=torch.float16, device="npu")
    b = torch.full((4,), 1 - 2**-10, dtype=torch.float16, device="npu")
    assert torch.compile(lambda a, b: (a * b).erfinv())(a, b).tolist() == [math.inf] * 4
