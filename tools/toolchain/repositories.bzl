"""External repositories, all backed by the directories provision.py installs."""

def _run(ctx, *command):
    result = ctx.execute(command, timeout = 3600)
    if result.return_code:
        fail("{} failed:\n{}".format(command, result.stderr))
    return result.stdout.strip()

def _prefix(ctx):
    return ctx.getenv("NPUKIT_TOOLCHAIN") or fail("Run Bazel through tools/bazel.")

def _toolchain_impl(ctx):
    prefix = _prefix(ctx)
    for path in ["include/doctest", "include/hwy", "include/oneapi", "include/python3.11", "lib/libdnnl.so", "lib/libhwy.so", "bin/patchelf", "share/doc/dnnl"]:
        ctx.symlink(prefix + "/" + path, path)

    tool = prefix + "/bin/x86_64-conda-linux-gnu-"
    ctx.symlink(tool + "readelf", "bin/readelf")

    compat = Label(":cxx_compat.cc")
    ctx.watch(compat)
    _run(ctx, tool + "g++", "-std=c++20", "-O2", "-fPIC", "-c", ctx.path(compat))
    _run(ctx, tool + "ar", "rcsD", "libcxx_compat.a", "cxx_compat.o")
    ctx.template("BUILD.bazel", Label(":toolchain.BUILD"), {
        "%{gcc_dir}": str(ctx.path(_run(ctx, tool + "gcc", "-print-libgcc-file-name")).realpath.dirname),
        "%{prefix}": prefix,
    }, executable = False)

def _pip_impl(ctx):
    ctx.watch(Label(":requirements.txt"))
    venv = _run(ctx, _prefix(ctx) + "/bin/python3", ctx.path(Label(":provision.py")), "venv")
    for package in ["nanobind", "torch"]:
        ctx.symlink("{}/lib/python3.11/site-packages/{}".format(venv, package), package)
    ctx.template("BUILD.bazel", Label(":pip.BUILD"), {"%{venv}": venv}, executable = False)

def _environment(ctx, name):
    ctx.watch(Label(":{}.lock".format(name)))
    return _run(ctx, _prefix(ctx) + "/bin/python3", ctx.path(Label(":provision.py")), "conda", name)

def _opencl_impl(ctx):
    prefix = _environment(ctx, "opencl")
    for path in ["include/CL", "include/clblast_c.h", "lib/libclblast.so"]:
        ctx.symlink(prefix + "/" + path, path)
    ctx.symlink(prefix + "/licenses/clblast/LICENSE", "LICENSE")
    ctx.symlink(Label(":opencl.BUILD"), "BUILD.bazel")

def _pocl_impl(ctx):
    prefix = _environment(ctx, "pocl")
    variables = {"LD_LIBRARY_PATH": prefix + "/lib", "OCL_ICD_VENDORS": prefix + "/etc/OpenCL/vendors"}
    ctx.file("variables.bzl", "POCL = " + repr(variables), executable = False)
    ctx.file("BUILD.bazel", "", executable = False)

def _xxhash_impl(ctx):
    prefix = _environment(ctx, "xxhash")
    ctx.symlink(prefix + "/include/xxhash.h", "xxhash.h")
    ctx.symlink(prefix + "/licenses/xxhash/LICENSE", "LICENSE")
    ctx.symlink(Label(":xxhash.BUILD"), "BUILD.bazel")

def _files_impl(ctx):
    for path, content in ctx.attr.files.items():
        ctx.file(path, content, executable = False)

_toolchain = repository_rule(_toolchain_impl)
_pip = repository_rule(_pip_impl)
_opencl = repository_rule(_opencl_impl)
_pocl = repository_rule(_pocl_impl)
_xxhash = repository_rule(_xxhash_impl)
_files = repository_rule(_files_impl, attrs = {"files": attr.string_dict()})

def npukit_repositories():
    """Declares @toolchain, @pip, @opencl, @pocl, @xxhash and stand-ins for what Bazel would download."""
    _toolchain(name = "toolchain")
    _pip(name = "pip")
    _opencl(name = "opencl")
    _pocl(name = "pocl")
    _xxhash(name = "xxhash")

    # Bazel always registers its Java toolchains, whose BUILD files load these three.
    _files(name = "bazel_skylib", files = {
        "BUILD": "",
        "bzl_library.bzl": "def bzl_library(**_): pass",
    })
    _files(name = "rules_cc", files = {
        "cc/BUILD": "",
        "cc/defs.bzl": "def cc_library(**kwargs): native.cc_library(**kwargs)",
    })
    _files(name = "rules_python", files = {
        "python/BUILD": "",
        "python/defs.bzl": "def py_binary(**_): pass\ndef py_test(**_): pass",
    })

    # Every test depends on these in `bazel query`. `bazel coverage` needs the real ones.
    _files(name = "remote_coverage_tools", files = {"BUILD": "\n".join([
        'filegroup(name = "{}", visibility = ["//visibility:public"])'.format(name)
        for name in ["coverage_report_generator", "lcov_merger"]
    ])})
