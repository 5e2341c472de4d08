"""The version of npukit-distributed."""

VERSION = "0.2.0"
