"""The last tests of each suite of `driver_tests` that runs torch."""

import torch

import npukit
from _npukit import runtime
from core.tests import declines


def test_the_list_is_what_the_whole_suite_declined():
    declines.expect(declines.met)
    unmet = " ".join(declines.unmet_patterns())
    assert not unmet, f"The driver took what [{declines.SUITE}] in {declines.LIST} expects it to decline: {unmet}"


def test_a_driver_that_offers_programs_takes_some():
    """With any list, or none. Otherwise the suite has compared the CPU with itself."""
    x = torch.ones(256).to("npu")
    npukit.reset_counts()
    for op in (torch.add, torch.mul, torch.maximum):
        op(x, x)
    launches = npukit.launch_counts()
    npukit.reset_counts()
    assert launches or not runtime.describe_driver()["programs"], (
        "It has load_program, and declined add, mul and maximum."
    )
