"""Importing this loads Inductor with npukit's backend, as the first compile would."""

import torch._inductor.compile_fx  # noqa: F401
