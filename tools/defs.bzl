"""Macros shared by every component."""

load("//tools/wheel:defs.bzl", "wheel", "wheel_contents")

def shared_object(name, out, deps, dynamic_deps = [], **kwargs):
    """Links a shared library or Python extension module, installed as `out`.

    Args:
      name: Target name.
      out: Path below site-packages.
      deps: Libraries to link in. Their symbols are hidden unless marked.
      dynamic_deps: Other shared objects, which keep the only copy of their state.
      **kwargs: For cc_shared_library.
    """
    native.cc_shared_library(
        name = name,
        shared_lib_name = out,
        deps = deps,
        dynamic_deps = dynamic_deps,
        user_link_flags = ["-Wl,-soname," + out.split("/")[-1]],
        **kwargs
    )

def vendored_library(name, src, out, deps, **kwargs):
    """Ships the prebuilt `src` as `out`, and links dependents against that copy."""
    tools = ["//tools/toolchain:vendor_library", "@toolchain//:bin/patchelf"]
    native.genrule(
        name = name + "_vendor",
        srcs = [src],
        outs = [out],
        cmd = "$(execpath {}) $(execpath {}) $< $@".format(*tools),
        tools = tools,
    )
    native.cc_library(name = name, srcs = [out], deps = deps, **kwargs)

def copied_file(name, src, out):
    """Makes `src` available at the path `out` in this package."""
    native.genrule(name = name, srcs = [src], outs = [out], cmd = "cp $< $@")

def component(name, version, summary, srcs, data = [], deps = [], **metadata):
    """Declares a component's py_library `name`, its `:contents` and its `:wheel`.

    Args:
      name: The wheel is npukit-NAME.
      version: Its own.
      summary: One line.
      srcs: Python files, installed at their paths in the package.
      data: Other files, likewise.
      deps: Other components.
      **metadata: `requires`, `extras` and `entry_points`, for wheel_contents.
    """
    public = ["//visibility:public"]
    native.py_library(name = name, srcs = srcs, data = data, imports = ["."], deps = deps, visibility = public)
    wheel_contents(name = "contents", srcs = srcs + data, visibility = public, **metadata)
    wheel(
        name = "wheel",
        contents = [":contents"],
        distribution = "npukit-" + name,
        summary = summary,
        version = version,
        visibility = public,
    )
