"""The original's values of `npu_backend`. This loads neither Dynamo nor Inductor."""

import os
import sys

from npukit import _components

MEANING_DVM = ("mlir", "ascendc", "triton_experimental")


def install() -> None:
    if _components.is_missing("inductor"):
        return
    from npukit.inductor import _options

    _options.BACKENDS += MEANING_DVM
    # A wrong value is an error at the first compile, as it is for the option.
    if default := os.environ.get("TORCHINDUCTOR_NPU_BACKEND"):
        _options.OPTIONS["npu_backend"] = default
        if "torch._inductor.config" in sys.modules:
            _options.install()
