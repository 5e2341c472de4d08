"""The version of npukit-cuda."""

VERSION = "0.1.0"
