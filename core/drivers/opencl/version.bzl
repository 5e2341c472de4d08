"""The version of npukit-opencl."""

VERSION = "0.2.0"
