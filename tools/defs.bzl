"""Macros shared by every component."""

load("@pair//:pair.bzl", "TORCH")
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

def vendored_library(name, src, out, deps, backports = [], **kwargs):
    """Ships the prebuilt `src` as `out`, and links dependents against that copy and the shared objects in `backports`."""
    tools = ["//tools/toolchain:vendor_library", "@toolchain//:bin/patchelf"]
    native.genrule(
        name = name + "_vendor",
        srcs = [src],
        outs = [out],
        cmd = "$(execpath {}) $(execpath {}) $< $@".format(*tools),
        tools = tools,
    )
    native.cc_library(name = name, srcs = [out] + backports, deps = deps, **kwargs)

def copied_file(name, src, out):
    """Makes `src` available at the path `out` in this package."""
    native.genrule(name = name, srcs = [src], outs = [out], cmd = "cp $< $@")

def text_file(name, out, lines):
    """Writes `lines` to `out`."""
    native.genrule(name = name, outs = [out], cmd = "cat > $@ <<'END'\n{}\nEND".format("\n".join(lines)))

def component(
        name,
        version,
        summary,
        srcs,
        data = [],
        deps = [],
        core_versions = None,
        version_module = None,
        requires = [],
        entry_points = {},
        extras = {},
        built_for = [],
        notices = [],
        own_wheel_only = [],
        own_wheel_entry_points = {}):
    """Declares a component's py_library `name`, its `:contents` and its `:wheel`.

    Args:
      name: The wheel is npukit-NAME.
      version: Its own.
      summary: One line.
      srcs: Python files, installed at their paths in the package.
      data: Other files, likewise.
      deps: For the py_library.
      core_versions: The first version of core that it works with, and the first that it does not. They become a
        requirement of the wheel, and the py_library depends on core.
      version_module: With core_versions, the path of a Python file to write, with VERSION, CORE_VERSIONS and, if
        it is built for torch, TORCH_VERSION.
      requires: For wheel_contents.
      entry_points: Likewise. They are how core finds the component.
      extras: Likewise.
      built_for: Likewise. It decides the wheel's tag, and whether its version names a torch.
      notices: Likewise.
      own_wheel_only: Files that the wheel of all components leaves out, and the py_library too.
      own_wheel_entry_points: Entry points that those two leave out.
    """
    if core_versions:
        lines = ["VERSION = " + repr(version), "CORE_VERSIONS = " + repr(core_versions)]
        if "torch" in built_for:
            lines.append("TORCH_VERSION = " + repr(TORCH))
        text_file("version", version_module, lines)
        srcs = srcs + [":version"]
        deps = deps + ["//core"]
        requires = requires + ["npukit-core>={},<{}".format(*core_versions)]

    # What pip would write, so that Bazel's tests find the entry points too.
    folder = "npukit_{}-{}.dist-info/".format(name, version)
    text_file("metadata", folder + "METADATA", ["Name: npukit-" + name, "Version: " + version])
    groups = ["[{}]\n{}".format(group, "\n".join(items)) for group, items in entry_points.items()]
    text_file("entry_points", folder + "entry_points.txt", groups)
    installed = [":metadata", ":entry_points"]

    public = ["//visibility:public"]
    native.py_library(name = name, srcs = srcs, data = data + installed, imports = ["."], deps = deps, visibility = public)
    wheel_contents(
        name = "contents",
        srcs = srcs + data,
        requires = requires,
        entry_points = entry_points,
        extras = extras,
        built_for = built_for,
        notices = notices,
        visibility = public,
    )
    wheel_contents(name = "own_contents", srcs = own_wheel_only, entry_points = own_wheel_entry_points)
    wheel(
        name = "wheel",
        contents = [":contents", ":own_contents"],
        distribution = "npukit-" + name,
        summary = summary,
        version = version,
        visibility = public,
    )
