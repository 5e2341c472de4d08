"""The tests that any driver should pass, for this workspace and for those that depend on it."""

load("//tools/testing:defs.bzl", "pytest_test")

def driver_tests(name, driver, hardware, env = {}, data = [], deps = [], long = ["opinfo"], tags = []):
    """Declares NAME_conformance_test, NAME_ops_test and NAME_opinfo_test.

    Args:
      name: What the targets' names begin with.
      driver: The driver's shared library.
      hardware: What it needs. The tests get the tag `hw-HARDWARE`.
      env: More variables, such as NPUKIT_FALLBACK.
      data: More files that it needs.
      deps: More Python libraries.
      long: Those of "conformance", "ops" and "opinfo" that get the tag `long`.
      tags: More tags.
    """
    suites = {
        "conformance": ("//core/conformance/tests:driver_test.py", "//core:commands"),
        "opinfo": ("//core/tests/reference:ops_test.py", "//core/tests/reference:support"),
        "ops": ("//core/tests:ops_test.py", "//core/tests:support"),
    }
    for suite, (source, library) in suites.items():
        pytest_test(
            name = "{}_{}_test".format(name, suite),
            size = "large",
            srcs = [Label(source)],
            # These are about how much the host driver covers.
            args = ["-k 'not (four_entries or every_core_op or counts_name_what_ran)'"],
            data = [driver] + data,
            env = {"NPUKIT_FALLBACK": "allow", "NPUKIT_DRIVER": "$(rootpath {})".format(driver)} | env,
            hardware = hardware,
            tags = tags + (["long"] if suite in long else []),
            deps = [Label(library)] + deps,
        )
