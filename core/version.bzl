"""The version of npukit-core."""

VERSION = "0.2.0"

# The extension is built against this release's C++ interface, which changes with every other.
TORCH_VERSION = "2.13.0"
