# Bazel fetches an environment only when it chooses that toolchain, so building a wheel installs no test package.
package(default_visibility = ["//visibility:public"])

constraint_setting(name = "purpose")

constraint_value(
    name = "build_tool",
    constraint_setting = ":purpose",
)

platform(
    name = "build_platform",
    constraint_values = [":build_tool"],
    parents = ["@local_config_platform//:host"],
)

# For the programs that the build itself runs.
toolchain(
    name = "build_py_toolchain",
    target_compatible_with = [":build_tool"],
    toolchain = "@build_venv//:runtimes",
    toolchain_type = "@bazel_tools//tools/python:toolchain_type",
)

toolchain(
    name = "py_toolchain",
    toolchain = "@test_venv//:runtimes",
    toolchain_type = "@bazel_tools//tools/python:toolchain_type",
)
