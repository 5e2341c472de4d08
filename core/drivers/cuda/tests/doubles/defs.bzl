"""Doubles of NVIDIA's libraries. A test runs on them with `data = DOUBLES` and `env = ON_DOUBLES`."""

DOUBLES = [
    "//core/drivers/cuda/tests/doubles:libcuda",
    "//core/drivers/cuda/tests/doubles:nvrtc",
    "//core/drivers/cuda/tests/doubles/cublas",
    "//core/drivers/cuda/tests/doubles/cudnn",
]

ON_DOUBLES = {"NPUKIT_CUDA_PATH": ":".join({Label(double).package: None for double in DOUBLES})}

def cuda_double(name, out, linkopts = [], copts = [], **kwargs):
    """A shared library that exports all of its functions.

    Args:
      name: Target name.
      out: The name of NVIDIA's file. The soname is another, so that the real library is never taken for this one.
      linkopts: For cc_binary.
      copts: Likewise.
      **kwargs: Likewise.
    """
    native.cc_binary(
        name = out,
        testonly = True,
        copts = copts + ["-fvisibility=default"],
        linkopts = linkopts + [
            "-ldl",
            "-Wl,-Bsymbolic",
            "-Wl,-soname,libnpukit_{}_double.so".format(out.removeprefix("lib").partition(".")[0]),
        ],
        linkshared = True,
        **kwargs
    )
    native.alias(name = name, testonly = True, actual = out, visibility = ["//visibility:public"])
