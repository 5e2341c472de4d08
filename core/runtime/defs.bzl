"""The folders of the runtime."""

load("//tools:unity.bzl", "unity_library")

def runtime_part(name, **kwargs):
    """A library of this folder's files. It can include only the parts in its `deps`, so those point one way."""
    visibility = ["//core/runtime:__subpackages__"]
    native.filegroup(name = "header_files", srcs = native.glob(["*.h"]), visibility = visibility)
    unity_library(
        name = name,
        srcs = native.glob(["*.cc"]),
        hdrs = [":header_files"],
        alwayslink = True,
        visibility = visibility,
        **kwargs
    )
