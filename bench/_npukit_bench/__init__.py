"""The benchmarks behind `npukit bench`.

`npukit --help` imports this package, so only the worker processes may import torch.
"""

from _npukit.core_version import check_core
from _npukit_bench import _version

check_core("bench", _version.CORE_VERSIONS)
