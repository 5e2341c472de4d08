"""The conformance suite of `driver_tests` fails when a driver declines more or less than its list says."""

import os
import subprocess
import sys

import pytest

from _npukit.conformance import checks, declines, summary
from _npukit.conformance.runner import Result

TIERS = dict(checks.tiers())


def suite(selection, defect="none", **variables):
    """Runs those of its tests on the example driver, which takes 2 of the 7 cases of sqrt."""
    variables |= {"NPUKIT_DRIVER": "core/conformance/tests/libbroken.so", "DEFECT": defect}
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "core/conformance/tests/driver_test.py"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | variables
    return subprocess.run([*command, "-k", selection], env=environment, capture_output=True, text=True).stdout


@pytest.mark.parametrize(
    ("listed", "message"),
    [
        ("instructions.sqrt 5  # Gaps.\ninstructions.* all", "1 passed"),
        ("", 'It declined 5, not 0. If that is right, write "instructions.sqrt 5"'),
        ("instructions.sqrt 6", "It declined 5, not 6."),
        ("instructions.* all", "It declined 5, not all."),
    ],
)
def test_the_list_holds_in_both_directions(listed, message, tmp_path):
    (tmp_path / "declines.txt").write_text(f"[ops]\nadd\n[conformance]\n{listed}")
    assert message in suite("instructions.sqrt", TEST_DECLINES=str(tmp_path / "declines.txt"))


@pytest.mark.parametrize(("tier", "defect"), [(1, "declines every program"), (2, "declines every kernel")])
def test_a_driver_that_declines_everything_fails_with_no_list(tier, defect):
    output = suite(f"takes_something and {tier}", defect)
    assert f"It declined every case of tier {tier}." in output and "1 failed" in output, output


def test_no_list_is_needed_and_test_takes_still_holds():
    assert "2 passed" in suite("instructions.sqrt or instructions.erfc")
    assert "1 failed, 1 passed" in suite("instructions.sqrt or instructions.erfc", TEST_TAKES="instructions")


@pytest.mark.parametrize(
    ("listed", "message"),
    [
        ("[conformance]\ninstructions.sqrt", ':2: "instructions.sqrt" is not a check followed by'),
        ("[conformance]\ninstructions.sqrt -1", "is not a check followed by"),
        ("[conformance]\ninstructions.cbrt all", "matches no check"),
        ("[conformance]\ninstructions.* all\ninstructions.sqrt 5", "only those of earlier lines"),
        ("instructions.sqrt 5", "comes before any heading"),
        ("[ops conform]", "is not one or more of"),
        ("[ops", "is not one or more of"),
    ],
)
def test_a_bad_line_is_named(listed, message, tmp_path):
    (tmp_path / "declines.txt").write_text(listed)
    with pytest.raises(ValueError, match=message):
        declines.amounts(tmp_path / "declines.txt", TIERS)


def test_a_list_need_not_mention_the_additions(tmp_path):
    path = tmp_path / "declines.txt"
    path.write_text("[conformance]\nadditions.graphs.* 0")
    listed = declines.amounts(path, TIERS)
    assert listed["additions.graphs.replay"] == listed["kernels.attention"] == "0"
    assert {"additions.fills", "kernels.attention.v2"} <= TIERS.keys() - listed.keys()


def test_a_heading_may_name_several_suites(tmp_path):
    path = tmp_path / "declines.txt"
    path.write_text("[ops opinfo]  # Both.\nadd split::*\n\n[opinfo]\natan  # Only here.\n")
    found = [declines.patterns(suite, path) for suite in ("ops", "opinfo", "differential")]
    assert found == [["add", "split::*"], ["add", "split::*", "atan"], []]


@pytest.mark.parametrize(
    ("check", "taken", "declined", "tier"),
    [
        ("memory.sharing", 0, 1, 2),
        ("accesses.float64", 0, 0, 2),
        ("accesses.float32", 0, 0, 0),
        ("random.3", 9, 1, 0),
        ("kernels.attention", 0, 18, 2),
        ("sizes.large_matmul", 22, 1, 1),
    ],
)
def test_a_tier_is_claimed_only_for_what_it_promises(check, taken, declined, tier):
    results = {name: Result(name, TIERS[name], "passed", "", 0, 1, 0) for name in TIERS}
    results[check] = Result(check, TIERS[check], "passed" if taken else "declined", "", 0, taken, declined)
    assert summary.tier_reached(list(results.values())) == tier
