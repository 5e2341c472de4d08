load("@bazel_tools//tools/python:toolchain.bzl", "py_runtime_pair")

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
    visibility = ["//visibility:public"],
)
