"""A driver's list of what it is expected to decline, for `driver_tests`. docs/writing-a-driver.md gives its format."""

import fnmatch
import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from _npukit.conformance.runner import Result

SUITES = ("conformance", "ops", "opinfo", "differential")


class Line(NamedTuple):
    place: str  # FILE:NUMBER
    text: str


def suites_of(heading: Line) -> list[str]:
    suites = heading.text[1:].removesuffix("]").split()
    if not heading.text.endswith("]") or not suites or not set(suites) <= set(SUITES):
        raise ValueError(f'{heading.place}: "{heading.text}" is not one or more of [{" ".join(SUITES)}].')
    return suites


def lines_for(suite: str, path: Path) -> list[Line]:
    """Those under each heading that names the suite."""
    lines = []
    suites: list[str] = []
    for number, text in enumerate(path.read_text().splitlines(), 1):
        line = Line(f"{path}:{number}", text.partition("#")[0].strip())
        if not line.text:
            continue
        if line.text.startswith("["):
            suites = suites_of(line)
        elif not suites:
            raise ValueError(f'{line.place}: "{line.text}" comes before any heading, such as [{suite}].')
        elif suite in suites:
            lines.append(line)
    return lines


def patterns(suite: str, path: Path) -> list[str]:
    """Of the ops that fall back or are split in a suite that runs torch."""
    return [pattern for line in lines_for(suite, path) for pattern in line.text.split()]


def amount(result: Result) -> str:
    """What the driver declined of a check, as the list writes it."""
    return "all" if result.outcome == "declined" else str(result.declined)


def is_addition(check: str) -> bool:
    """Whether the check is of something that driver.h has gained since its first release."""
    return check.startswith("additions.") or re.search(r"\.v\d+$", check) is not None


def amounts(path: Path, checks: Collection[str]) -> dict[str, str]:
    """What it should decline of each check of conformance.

    An addition that no line matches is left out, so that a list which is older than the addition still holds.
    """
    listed: dict[str, str] = {}
    for place, text in lines_for("conformance", path):
        if not (match := re.fullmatch(r"(\S+)\s+(all|0|[1-9][0-9]*)", text)):
            raise ValueError(f'{place}: "{text}" is not a check followed by "all" or a number.')
        pattern, declined = match.groups()
        if not (names := set(fnmatch.filter(checks, pattern)) - listed.keys()):
            raise ValueError(f'{place}: "{pattern}" matches no check, or only those of earlier lines.')
        listed |= dict.fromkeys(names, declined)
    return {name: listed.get(name, "0") for name in checks if name in listed or not is_addition(name)}
