"""Fixtures that a test file asks for with `pytest.mark.usefixtures`."""

import pytest
import torch


@pytest.fixture
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def device_works_afterwards():
    yield
    torch.npu.synchronize()
    assert (torch.ones(3, device="npu") + 1).tolist() == [2, 2, 2]
