"""Copies the sources of a C++ library, so that a wheel can ship them."""

_SourcesInfo = provider("The sources and headers of a library, and of all that it depends on.", fields = ["files"])

def _sources_impl(_target, ctx):
    own = ctx.rule.files.srcs + ctx.rule.files.hdrs
    return [_SourcesInfo(files = depset(own, transitive = [dep[_SourcesInfo].files for dep in ctx.rule.attr.deps]))]

_sources = aspect(_sources_impl, attr_aspects = ["deps"])

def _source_tree_impl(ctx):
    copies = []
    for file in ctx.attr.library[_SourcesInfo].files.to_list():
        path = file.short_path.removeprefix("../{}/".format(file.owner.workspace_name))
        copy = ctx.actions.declare_file(ctx.attr.folder + "/" + path)
        ctx.actions.symlink(output = copy, target_file = file)
        copies.append(copy)
    return [DefaultInfo(files = depset(copies), runfiles = ctx.runfiles(copies))]

source_tree = rule(
    _source_tree_impl,
    attrs = {
        "folder": attr.string(mandatory = True, doc = "Each file goes below it, at its path in its repository."),
        "library": attr.label(aspects = [_sources], mandatory = True, doc = "A cc_library that depends on no other kind."),
    },
)
