"""The version of npukit-opencl."""

VERSION = "0.1.0"
