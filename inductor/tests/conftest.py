import logging
import os
import tempfile

import pytest
import torch

import npukit  # noqa: F401

# No test may need a compiler, or find what another run compiled.
os.environ["CXX"] = "/no/such/compiler"
os.environ["TORCHINDUCTOR_CACHE_DIR"] = tempfile.mkdtemp(dir=os.environ.get("TEST_TMPDIR"))

# Pytest would give this logger a handler, for which torch prints every graph at every stage.
logging.getLogger("torch.__trace").propagate = True


@pytest.fixture(autouse=True)
def _fresh():
    torch._dynamo.reset()
    torch.manual_seed(0)


@pytest.fixture(params=["dvm", "native"])
def options(request):
    return {"npu_backend": request.param}
