package(default_visibility = ["//visibility:public"])

# One target, so that the libraries land side by side and $ORIGIN finds them.
cc_library(
    name = "libtorch",
    srcs = [
        "torch/lib/libc10.so",
        "torch/lib/libtorch_cpu.so",
    ],
    hdrs = glob(["torch/include/**"]),
    includes = [
        "torch/include",
        "torch/include/kineto",
        "torch/include/torch/csrc/api/include",
    ],
)

# Includes the pybind11 headers that torch was built with.
cc_library(
    name = "libtorch_python",
    srcs = ["torch/lib/libtorch_python.so"],
    deps = [
        ":libtorch",
        "@cpython//:headers",
    ],
)

# Of the code in its headers. Older releases have one file for all of it.
filegroup(
    name = "licenses",
    srcs = glob([
        "metadata/*/licenses/LICENSE",
        "metadata/*/licenses/NOTICE",
        "metadata/*/licenses/third_party/fmt/LICENSE",
        "metadata/*/licenses/**/kineto/LICENSE",
    ]),
)

py_library(
    name = "torchgen",
    srcs = glob(["python/torchgen/**/*.py"]),
    data = glob(["python/torchgen/packaged/ATen/native/*.yaml"]),
    imports = ["python"],
)
