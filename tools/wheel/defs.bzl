"""Builds wheels that all install into the one `npukit` package."""

# The oldest tag whose libstdc++ and libgcc have what build_wheel.py allows.
_TAG = "cp311-cp311-manylinux_2_35_x86_64"

_ContentsInfo = provider("What a component adds to a wheel.", fields = ["files", "requires", "extras", "entry_points"])

def _contents_impl(ctx):
    return [_ContentsInfo(
        files = ctx.files.srcs,
        requires = ctx.attr.requires,
        extras = ctx.attr.extras,
        entry_points = ctx.attr.entry_points,
    )]

wheel_contents = rule(
    _contents_impl,
    attrs = {
        "entry_points": attr.string_list_dict(doc = "Lines of `name = target`, by group."),
        "extras": attr.string_list_dict(doc = "Optional requirements, by extra."),
        "requires": attr.string_list(),
        "srcs": attr.label_list(allow_files = True, doc = "Installed at their package-relative paths."),
    },
)

def _wheel_impl(ctx):
    out = ctx.actions.declare_file("{}-{}-{}.whl".format(ctx.attr.distribution.replace("-", "_"), ctx.attr.version, _TAG))
    args = ctx.actions.args()
    args.add("--output", out)
    args.add("--summary", ctx.attr.summary)
    args.add("--readme", ctx.file._readme)
    args.add("--patchelf", ctx.file._patchelf)
    args.add("--readelf", ctx.file._readelf)
    inputs = [ctx.file._readme, ctx.file._patchelf, ctx.file._readelf]
    for contents in [target[_ContentsInfo] for target in ctx.attr.contents]:
        inputs += contents.files

        # The wheel of all components holds those that they need.
        requires = [item for item in contents.requires if ctx.attr.distribution != "npukit" or not item.startswith("npukit-")]
        args.add_all(requires, before_each = "--requires")
        for flag, groups in [("--extra", contents.extras), ("--entry-point", contents.entry_points)]:
            for group, items in groups.items():
                for item in items:
                    args.add_all(flag, [group, item])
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
