"""The tests that any driver should pass, for this workspace and for those that depend on it."""

load("//tools/testing:defs.bzl", "pytest_test")

_END = "//core/tests:suite_end_test.py"

# The sources of each suite, and their library.
_SUITES = {
    "conformance": (["//core/conformance/tests:driver_test.py"], "//core:commands"),
    "differential": (["//core/tests/reference:differential_test.py", _END], "//core/tests/reference:support"),
    "opinfo": (["//core/tests/reference:ops_test.py", _END], "//core/tests/reference:support"),
    "ops": (["//core/tests:ops_test.py", _END], "//core/tests:support"),
}

def driver_tests(name, driver, hardware, env = {}, data = [], deps = [], long = ["opinfo"], tags = [], declines = None, smoke = []):
    """Declares NAME_conformance_test, NAME_ops_test, NAME_opinfo_test and NAME_differential_test.

    Args:
      name: What the targets' names begin with.
      driver: The driver's shared library.
      hardware: What it needs. The tests get the tag `hw-HARDWARE`.
      env: More variables, such as NPUKIT_FALLBACK.
      data: More files that it needs.
      deps: More Python libraries.
      long: Those of "conformance", "ops", "opinfo" and "differential" that get the tag `long`.
      tags: More tags.
      declines: A file that lists what it declines in each suite, which then fails on any difference.
      smoke: Those of "conformance" and "differential" that also get NAME_SUITE_smoke_test, a few cases that are never `long`.
    """
    variables = {"NPUKIT_DRIVER": "$(rootpath {})".format(driver), "NPUKIT_FALLBACK": "allow"}
    if declines:
        variables["TEST_DECLINES"] = "$(rootpath {})".format(declines)
        data = data + [declines]
    for suite, (sources, library) in _SUITES.items():
        uses_torch = suite != "conformance"
        plugins = (["exact_math"] if uses_torch else []) + (["declines"] if suite == "ops" else [])
        common = {
            "args": ["-p core.tests.{}_plugin".format(plugin) for plugin in plugins],
            "data": [driver] + data,
            "deps": [Label(library)] + ([Label("//core/tests:exact_math")] if uses_torch else []) + deps,
            "env": variables | {"TEST_SUITE": suite} | env,
            "hardware": hardware,
            "srcs": [Label(source) for source in sources],
        }
        pytest_test(
            name = "{}_{}_test".format(name, suite),
            size = "large",
            markers = "not host_coverage",
            tags = tags + (["long"] if suite in long else []),
            **common
        )
        if suite in smoke:
            pytest_test(name = "{}_{}_smoke_test".format(name, suite), markers = "smoke", tags = tags, **common)
