"""Builds wheels that all install into the one `npukit` package."""

load("@pair//:pair.bzl", "PYTHON", "PYTHONS", "TORCH")

# build_wheel.py checks that every library keeps to it.
_PLATFORM = "manylinux_2_28_x86_64"

_ContentsInfo = provider(
    "What a component adds to a wheel.",
    fields = ["files", "requires", "extras", "entry_points", "licenses", "built_for"],
)

def _contents_impl(ctx):
    return [_ContentsInfo(
        files = ctx.files.srcs,
        requires = ctx.attr.requires,
        extras = ctx.attr.extras,
        entry_points = ctx.attr.entry_points,
        licenses = ctx.files.notices,
        built_for = ctx.attr.built_for,
    )]

wheel_contents = rule(
    _contents_impl,
    attrs = {
        "built_for": attr.string_list(doc = 'Those of "python" and "torch" whose C interface it is compiled against.'),
        "entry_points": attr.string_list_dict(doc = "Lines of `name = target`, by group."),
        "extras": attr.string_list_dict(doc = "Optional requirements, by extra."),
        "notices": attr.label_list(allow_files = True, doc = "The licences of all that is compiled in."),
        "requires": attr.string_list(),
        "srcs": attr.label_list(allow_files = True, doc = "Installed at their package-relative paths."),
    },
)

def _needed(requirements, distribution):
    """The wheel of all components holds npukit's other wheels, so it requires none of them."""
    if distribution != "npukit":
        return requirements
    return [requirement for requirement in requirements if not requirement.startswith("npukit-")]

def _tag(built_for, files):
    if "python" in built_for:
        return "cp{0}-cp{0}-{1}".format(PYTHON.replace(".", ""), _PLATFORM)
    is_native = any([file.extension == "so" for file in files])
    return "py3-none-" + (_PLATFORM if is_native else "any")

def _license_path(file):
    """Its place below .dist-info/licenses: a folder for each project."""
    if file.owner.workspace_name == "torch":
        return "torch/" + file.short_path.partition(".dist-info/licenses/")[2]
    return file.owner.name

def _wheel_impl(ctx):
    parts = [target[_ContentsInfo] for target in ctx.attr.contents]
    built_for = [name for contents in parts for name in contents.built_for]
    version = ctx.attr.version + ("+torch" + TORCH if "torch" in built_for else "")
    tag = _tag(built_for, [file for contents in parts for file in contents.files])
    out = ctx.actions.declare_file("{}-{}-{}.whl".format(ctx.attr.distribution.replace("-", "_"), version, tag))
    args = ctx.actions.args()
    args.add("--requires-python", "=={}.*".format(PYTHON) if "python" in built_for else ">=" + PYTHONS[0])
    if "torch" in built_for:
        args.add("--requires", "torch==" + TORCH)
    args.add("--output", out)
    args.add("--summary", ctx.attr.summary)
    args.add("--readme", ctx.file._readme)
    args.add("--patchelf", ctx.file._patchelf)
    args.add("--readelf", ctx.file._readelf)
    inputs = [ctx.file._readme, ctx.file._patchelf, ctx.file._readelf]
    for contents in parts:
        inputs += contents.files + contents.licenses
        for file in contents.licenses:
            args.add_all("--license", [file, _license_path(file)])
        args.add_all(_needed(contents.requires, ctx.attr.distribution), before_each = "--requires")
        for extra, requirements in contents.extras.items():
            for requirement in _needed(requirements, ctx.attr.distribution):
                args.add_all("--extra", [extra, requirement])
        for group, lines in contents.entry_points.items():
            for line in lines:
                args.add_all("--entry-point", [group, line])
        for file in contents.files:
            args.add_all("--file", [file, file.short_path.removeprefix(file.owner.package + "/")])
    ctx.actions.run(executable = ctx.executable._builder, arguments = [args], inputs = inputs, outputs = [out], mnemonic = "Wheel")
    return [DefaultInfo(files = depset([out]))]

_wheel = rule(
    _wheel_impl,
    attrs = {
        "contents": attr.label_list(providers = [_ContentsInfo]),
        "distribution": attr.string(mandatory = True),
        "summary": attr.string(mandatory = True),
        "version": attr.string(mandatory = True),
        "_builder": attr.label(default = ":build_wheel", executable = True, cfg = "exec"),
        "_patchelf": attr.label(default = "@toolchain//:bin/patchelf", allow_single_file = True),
        "_readelf": attr.label(default = "@toolchain//:bin/readelf", allow_single_file = True),
        "_readme": attr.label(default = "//:README.md", allow_single_file = True),
    },
)

def wheel(**kwargs):
    """A wheel; `manual` keeps compressing it out of `bazel test //...`, unless a test needs it."""
    _wheel(tags = ["manual"], **kwargs)

def _header_digest_impl(ctx):
    out = ctx.actions.declare_file(ctx.label.name + ".txt")
    library_headers = [library[CcInfo].compilation_context.headers for library in ctx.attr.deps]
    headers = depset(ctx.files.srcs, transitive = library_headers)
    args = ctx.actions.args()
    args.add(out)
    args.add_all(headers)
    ctx.actions.run(executable = ctx.executable._digest, arguments = [args], inputs = headers, outputs = [out], mnemonic = "Digest")
    return [DefaultInfo(files = depset([out]))]

header_digest = rule(
    _header_digest_impl,
    doc = "Writes a digest of C++ headers, by which two wheels can tell that they were compiled against the same ones.",
    attrs = {
        "deps": attr.label_list(providers = [CcInfo], doc = "Libraries whose headers count too, transitively."),
        "srcs": attr.label_list(allow_files = True),
        "_digest": attr.label(default = ":digest", executable = True, cfg = "exec"),
    },
)
