"""The suites of `driver_tests` that run torch fail when a driver declines more or less than its list says."""

from core.tests.support import run_python

# The example driver splits silu, and has no floor. The second test resets the counts after floor has fallen back.
CHOSEN = "(float_ops and dtype0 and silu) or test_special_values or suite_end"


def suite(selection, defect="none", listed=None, folder=None):
    variables = {"NPUKIT_DRIVER": "core/conformance/tests/libbroken.so", "NPUKIT_FALLBACK": "allow", "DEFECT": defect}
    if listed is not None:
        variables["TEST_DECLINES"] = folder / "declines.txt"
        variables["TEST_DECLINES"].write_text(listed)
    options = "-p", "no:cacheprovider", "-p", "core.tests.declines_plugin", "--import-mode=importlib", "-k", selection
    files = "core/tests/ops_test.py", "core/tests/suite_end_test.py"
    return run_python("-m", "pytest", *options, *files, TEST_SUITE="ops", **variables).stdout


def test_a_fallback_or_a_split_that_is_not_listed_fails(tmp_path):
    output = suite(CHOSEN, listed="[opinfo]\n*\n[ops]\ninstruction::*", folder=tmp_path)
    assert " split::silu." in output and " floor " in output, output
    assert "3 failed, 1 passed" in output, output


def test_a_pattern_that_nothing_matches_fails(tmp_path):
    output = suite(CHOSEN, listed="[ops]\n* split::silu split::mish", folder=tmp_path)
    assert "expects it to decline: split::mish\n" in output and "1 failed, 3 passed" in output, output


def test_with_no_list_only_a_driver_that_takes_no_program_fails():
    assert "4 passed" in suite(CHOSEN)
    output = suite(CHOSEN, "declines every program")
    assert "It has load_program, and declined" in output and "1 failed, 3 passed" in output, output
