"""The version of npukit-core."""

VERSION = "0.2.0"
