"""Where the OpenCL driver is, for the entry point `opencl` of `npukit.drivers`."""

from pathlib import Path

LIBRARY = Path(__file__).with_name("libnpukit_opencl.so")
