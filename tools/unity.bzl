"""Compiles several sources as one, so that their headers are parsed, and their templates instantiated, only once."""

def _unit_impl(ctx):
    lines = ['#include "{}"\n'.format(source.short_path.removeprefix("../{}/".format(source.owner.workspace_name))) for source in ctx.files.srcs]
    ctx.actions.write(ctx.outputs.out, "".join(lines))

_unit = rule(_unit_impl, attrs = {"out": attr.output(), "srcs": attr.label_list(allow_files = True)})

def unity_library(name, srcs, **kwargs):
    """A static cc_library whose sources are joined. No two of them may define the same name in one namespace.

    NAME_separate, which no wildcard builds, compiles each source alone. clang-tidy takes its flags from there.

    Args:
      name: Target name.
      srcs: Sources and private headers.
      **kwargs: For cc_library.
    """
    sources = [path for path in srcs if path.endswith(".cc")]
    headers = [path for path in srcs if path not in sources]
    unit = name + "_unit.cc"
    _unit(name = name + "_unit", srcs = sources, out = unit)
    native.cc_library(name = name, srcs = [unit] + headers, linkstatic = True, textual_hdrs = sources, **kwargs)
    native.cc_library(name = name + "_separate", srcs = srcs, linkstatic = True, **(kwargs | {"tags": ["manual"]}))
