import os
import tempfile

import pytest
import torch

import npukit  # noqa: F401

# No test may need a compiler, or find what another run compiled.
os.environ["CXX"] = "/no/such/compiler"
os.environ["TORCHINDUCTOR_CACHE_DIR"] = tempfile.mkdtemp(dir=os.environ.get("TEST_TMPDIR"))


@pytest.fixture(autouse=True)
def _fresh():
    torch._dynamo.reset()
    torch.manual_seed(0)
