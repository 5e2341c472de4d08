"""Where the CUDA driver is, for the entry point `cuda` of `npukit.drivers`."""

import os
import sys
from pathlib import Path

LIBRARY = Path(__file__).with_name("libnpukit_cuda.so")

# The driver looks for NVIDIA's wheels in these folders. It has no Python of its own to ask.
_WHEELS = [Path(entry, "nvidia").absolute() for entry in sys.path]
os.environ["_NPUKIT_CUDA_WHEELS"] = os.pathsep.join(str(folder) for folder in _WHEELS if os.path.isdir(folder))
