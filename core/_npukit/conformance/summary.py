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


def tier_reached(results: list[Result]) -> int | None:
    """The highest in which the driver ran something, with no failure in it or below."""
    reached = None
    for tier in range(len(TIERS)):
        if any(result.tier == tier and result.outcome == "failed" for result in results):
            break
        # Declining what it does not know shows nothing that a driver can do.
        if any(r.tier == tier and r.outcome == "passed" and r.name != "requests.unknown" for r in results):
            reached = tier
    return reached


def next_steps(results: list[Result]) -> list[str]:
    if failed := [result.name for result in results if result.outcome == "failed"]:
        return [f"Mend {failed[0]}."]
    steps = []
    for tier, kind in enumerate(TIERS):
        ours = [result for result in results if result.tier == tier and not result.name.startswith("random.")]
        if tier and all(result.text.startswith("the driver has no ") for result in ours):
            steps.append(f"For tier {tier}, add {ENTRIES[tier]}.")
        elif declined := [result.name for result in ours if result.outcome == "declined"]:
            steps.append(f"Of tier {tier} ({kind}), it declined: {', '.join(declined)}.")
        if tier == 1 and (partly := sum(result.outcome == "passed" and bool(result.text) for result in ours)):
            steps.append(f"In {partly} checks it declined some programs. It is faster if it takes them whole.")
    return steps or ["Nothing is missing."]


def conclusion(results: list[Result], is_whole: bool) -> str:
    counts = Counter(result.outcome for result in results)
    lines = [", ".join(f"{counts[outcome]} {outcome}" for outcome in ("passed", "declined", "failed"))]
    if is_whole:
        tier = tier_reached(results)
        lines.append("Reached no tier." if tier is None else f"Reached tier {tier}: {TIERS[tier]}.")
        lines += [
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
