"""Versions."""

# Libraries compare it to choose among the original's ops. There is no CANN here.
CANN_VERSION = "8.5.0"


def get_cann_version(module: str = "CANN") -> str:
    """Returns a fixed version for any `module`. There is no CANN here, but libraries check it to choose their ops."""
    return CANN_VERSION
