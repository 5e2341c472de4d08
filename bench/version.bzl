"""The version of npukit-bench."""

VERSION = "0.1.0"

# It works with npukit-core from the first of these, up to but not including the second.
CORE_VERSIONS = ("0.2.0", "0.3.0")
