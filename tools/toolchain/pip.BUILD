load("@bazel_tools//tools/python:toolchain.bzl", "py_runtime_pair")

package(default_visibility = ["//visibility:public"])

# Packages stay in this interpreter's site-packages, out of every runfiles tree.
py_runtime(
    name = "runtime",
    interpreter_path = "%{venv}/bin/python3",
    python_version = "PY3",
    stub_shebang = "#!%{venv}/bin/python3",
)

py_runtime_pair(
    name = "runtimes",
    py3_runtime = ":runtime",
)

toolchain(
    name = "py_toolchain",
    toolchain = ":runtimes",
    toolchain_type = "@bazel_tools//tools/python:toolchain_type",
)

# One target, so that the libraries land side by side and $ORIGIN finds them.
cc_library(
    name = "libtorch",
    srcs = [
        "torch/lib/libc10.so",
        "torch/lib/libgomp.so.1",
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
        "@toolchain//:python_headers",
    ],
)

cc_library(
    name = "libnanobind",
    srcs = ["nanobind/src/nb_combined.cpp"],
    copts = ["-fno-strict-aliasing"],
    includes = [
        "nanobind/ext/robin_map/include",
        "nanobind/include",
    ],
    linkstatic = True,
    tags = ["LINKABLE_MORE_THAN_ONCE"],
    textual_hdrs = glob([
        "nanobind/ext/**/*.h",
        "nanobind/include/**",
        "nanobind/src/*",
    ]),
    deps = ["@toolchain//:python_headers"],
)
