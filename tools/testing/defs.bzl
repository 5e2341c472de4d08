"""Test rules. Every test names the hardware that it needs, which becomes a tag: see tools/toolchain/hardware.py."""

def _sanitize_impl(settings, attr):
    flag = "-fsanitize=" + attr.sanitizers
    return {
        "//command_line_option:copt": settings["//command_line_option:copt"] + [
            flag,
            "-fno-sanitize-recover=all",
            "-O1",
            "-g1",
            "-Wno-error",  # Instrumented code draws false warnings, and the plain build has the true ones.
        ],
        # Exported, for the drivers that a test loads.
        "//command_line_option:linkopt": [flag, "-static-libasan", "-static-libubsan", "-static-libtsan", "-rdynamic"],
    }

_sanitize = transition(
    implementation = _sanitize_impl,
    inputs = ["//command_line_option:copt"],
    outputs = ["//command_line_option:copt", "//command_line_option:linkopt"],
)

def _sanitized_test_impl(ctx):
    binary = ctx.attr.binary[0][DefaultInfo]
    link = ctx.actions.declare_file(ctx.label.name)
    ctx.actions.symlink(output = link, target_file = binary.files_to_run.executable, is_executable = True)
    return [DefaultInfo(executable = link, runfiles = binary.default_runfiles), RunEnvironmentInfo(ctx.attr.env)]

_sanitized_test = rule(
    _sanitized_test_impl,
    attrs = {"binary": attr.label(cfg = _sanitize), "env": attr.string_dict(), "sanitizers": attr.string()},
    test = True,
)

def doctest_test(name, deps, hardware = "host", sanitize = True, size = "medium", env = {}, tags = [], slow_suites = [], **kwargs):
    """A C++ test, and copies of it, NAME_asan and NAME_tsan, in which all our code is instrumented.

    Args:
      name: Target name.
      deps: Libraries. There is no need for a main function.
      hardware: What it needs.
      sanitize: Whether to add the copies.
      size: As for any test.
      env: Likewise.
      tags: Likewise.
      slow_suites: Doctest suites that NAME_tsan leaves to NAME_tsan_full, which is tagged `long`.
      **kwargs: For cc_test.
    """
    common = {"env": env, "size": size, "tags": tags + ["hw-" + hardware]}
    native.cc_test(name = name, deps = deps + ["//tools/testing:doctest_main"], **(common | kwargs))
    if not sanitize:
        return
    _sanitized_test(name = name + "_asan", binary = name, sanitizers = "address,undefined", **common)

    suites = ",".join(slow_suites)
    quick_args = ["--test-suite-exclude=" + suites] if slow_suites else []
    _sanitized_test(name = name + "_tsan", args = quick_args, binary = name, sanitizers = "thread", **common)
    if slow_suites:
        full = common | {"args": ["--test-suite=" + suites], "tags": common["tags"] + ["long"]}
        _sanitized_test(name = name + "_tsan_full", binary = name, sanitizers = "thread", **full)

def pytest_test(name, srcs, hardware = "host", tags = [], args = [], size = "medium", markers = None, data = [], **kwargs):
    """Runs `srcs` under pytest. It fails if no test is selected.

    Args:
      name: Target name.
      srcs: Test files, which run in this order in one process.
      hardware: What it needs.
      tags: As for any test.
      args: More arguments for pytest.
      size: As for any test.
      markers: Selects the tests, as pytest's `-m` does, by the markers that pytest.ini registers.
      data: As for any test.
      **kwargs: For py_test.
    """
    main = Label("//tools/testing:pytest_main.py")
    if markers:
        args = args + ["-m '{}'".format(markers)]
    native.py_test(
        name = name,
        size = size,
        # Not the "long" that large implies: a filter on the tag of that name would match it.
        timeout = "eternal" if size == "large" else None,
        srcs = srcs + [main],
        main = main,
        args = ["$(rootpath {})".format(src) for src in srcs] + args,
        data = data + [Label("//:pytest.ini")],
        tags = tags + ["hw-" + hardware],
        **kwargs
    )
