"""What the results add up to."""

import re
import textwrap
from collections import Counter
from xml.etree import ElementTree

from _npukit.conformance.runner import Result

TIERS = ("memory, copies, streams and events", "programs", "named kernels")
ENTRIES = {
    1: "load_program, launch_program, unload_program and take_fault",
    2: "prepare_kernel, launch_kernel and destroy_plan",
}
# Other dtypes are the device's choice, but no model runs without these.
NEEDED_DTYPES = ("bool", "int64", "float32")
# Convolution and attention are made of this and of programs, for a driver that declines them.
NEEDED_KERNEL = "sizes.large_matmul"


def keeps_promise(tier: int, results: list[Result]) -> bool:
    """Tier 1 is every program in the device's dtypes, and tier 2 every large product of float32."""
    ours = {result.name: result for result in results if result.tier == tier}
    if any(result.outcome == "failed" for result in ours.values()):
        return False
    if tier == 1:
        has_dtypes = all(ours[f"accesses.{dtype}"].outcome == "passed" for dtype in NEEDED_DTYPES)
        return has_dtypes and not any(result.declined for result in ours.values())
    if tier == 2:
        return ours[NEEDED_KERNEL].outcome == "passed" and not ours[NEEDED_KERNEL].declined
    return True


def tier_reached(results: list[Result]) -> int | None:
    """The highest whose promise the driver keeps, as it does those of all below."""
    reached = None
    for tier in range(len(TIERS)):
        if not keeps_promise(tier, results):
            break
        reached = tier
    return reached


def shares_taken(results: list[Result], reached: int | None) -> list[str]:
    """How much the driver takes of each tier that it offers and has not reached."""
    lines = []
    for tier in range((reached or 0) + 1, len(TIERS)):
        taken = sum(result.taken for result in results if result.tier == tier)
        if offered := taken + sum(result.declined for result in results if result.tier == tier):
            lines.append(f"Of tier {tier} ({TIERS[tier]}), it takes {taken} of {offered} cases.")
    return lines


def next_steps(results: list[Result]) -> list[str]:
    if failed := [result.name for result in results if result.outcome == "failed"]:
        return [f"Mend {failed[0]}."]
    steps = []
    for tier, kind in enumerate(TIERS):
        ours = [result for result in results if result.tier == tier]
        # A random program names nothing to add.
        declined = [r.name for r in ours if r.outcome == "declined" and not r.name.startswith("random.")]
        if tier and all(result.text.startswith("the driver has no ") for result in ours):
            steps.append(f"For tier {tier}, add {ENTRIES[tier]}.")
        elif declined:
            steps.append(f"Of tier {tier} ({kind}), it declined: {', '.join(declined)}.")
        if tier == 1 and (partly := sum(result.declined > 0 and result.name not in declined for result in ours)):
            steps.append(f"In {partly} checks it declined some programs. The runtime splits those, or falls back.")
    if any(result.name == NEEDED_KERNEL and result.taken and result.declined for result in results):
        steps.append(f"For tier 2, take all of {NEEDED_KERNEL}.")
    return steps or ["Nothing is missing."]


def conclusion(results: list[Result], is_whole: bool) -> str:
    counts = Counter(result.outcome for result in results)
    lines = [", ".join(f"{counts[outcome]} {outcome}" for outcome in ("passed", "declined", "failed"))]
    if is_whole:
        tier = tier_reached(results)
        lines.append("Reached no tier." if tier is None else f"Reached tier {tier}: {TIERS[tier]}.")
        lines += [
            *shares_taken(results, tier),
            "Next:",
            *(textwrap.fill(step, 100, initial_indent="  ", subsequent_indent="    ") for step in next_steps(results)),
        ]
    return "\n".join(lines)


def junit(results: list[Result]) -> bytes:
    counts = Counter(result.outcome for result in results)
    totals = {"tests": len(results), "failures": counts["failed"], "skipped": counts["declined"]}
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", {key: str(n) for key, n in totals.items()}, name="conformance")
    for result in results:
        group, _, name = result.name.partition(".")
        case = ElementTree.SubElement(suite, "testcase", classname=group, name=name, time=f"{result.seconds:.3f}")
        if result.outcome != "passed":
            text = re.sub("[\0-\x08\x0b-\x1f\ufffe\uffff]", "?", result.text)  # XML cannot hold these.
            tag = "failure" if result.outcome == "failed" else "skipped"
            ElementTree.SubElement(case, tag, message=text.partition("\n")[0]).text = text
    document: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
    return document
