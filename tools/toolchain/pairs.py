"""The pairs of Python and torch that npukit builds for. `pairs.py [NAME]` prints one as JSON, for Bazel."""

from __future__ import annotations

import json
import re
import sys
from typing import NamedTuple


class Release(NamedTuple):
    # What a pair downloads when its name gives only the minor version.
    torch: str
    oldest_python: str
    newest_python: str
    # What `tools/test --pairs` runs it with. Every Python should be in this column.
    tested_python: str


RELEASES = {
    "2.11": Release("2.11.0", oldest_python="3.10", newest_python="3.14", tested_python="3.12"),
    "2.12": Release("2.12.1", oldest_python="3.10", newest_python="3.14", tested_python="3.10"),
    "2.13": Release("2.13.0", oldest_python="3.10", newest_python="3.14", tested_python="3.11"),
    "2.14": Release("2.14.1", oldest_python="3.10", newest_python="3.14", tested_python="3.11"),
    "2.15": Release("2.15.0", oldest_python="3.11", newest_python="3.14", tested_python="3.13"),
    "2.16": Release("2.16.0", oldest_python="3.11", newest_python="3.14", tested_python="3.14"),
}
DEFAULT_RELEASE = RELEASES["2.13"]
# What the tests get besides, by the torch that it is built for.
VISION_PACKAGES = {"2.14.1": ["timm==1.0.32", "torchvision==0.29.1"]}


class Pair(NamedTuple):
    python: str
    torch: str

    @property
    def name(self) -> str:
        return f"py{self.python}-torch{self.torch}"


DEFAULT = Pair(DEFAULT_RELEASE.tested_python, DEFAULT_RELEASE.torch)
TESTED = [Pair(release.tested_python, release.torch) for release in RELEASES.values()]


def _pythons(release: Release) -> list[str]:
    oldest = int(release.oldest_python.split(".")[1])
    newest = int(release.newest_python.split(".")[1])
    return [f"3.{minor}" for minor in range(oldest, newest + 1)]


def all_pythons() -> list[str]:
    """Every Python that some release is built for, oldest first."""
    return list(dict.fromkeys(python for release in RELEASES.values() for python in _pythons(release)))


def refusal(found: str) -> SystemExit:
    """The error for `found`, which describes what has no row."""
    lines = [f"npukit does not build for {found}. It builds for final releases of:"]
    for minor, release in RELEASES.items():
        lines.append(f"  torch {minor} on CPython {release.oldest_python} to {release.newest_python}")
    return SystemExit("\n".join(lines))


def check(python: str, torch: str) -> Pair:
    """The pair of a Python such as 3.12 and a torch such as 2.11, 2.11.0 or 2.11.0+cu130. Exits if it has no row."""
    version = re.fullmatch(r"(?P<minor>\d+\.\d+)(?P<patch>\.\d+)?(\+[\w.]+)?", torch)
    release = RELEASES.get(version["minor"]) if version else None
    if version is None or release is None or python not in _pythons(release):
        raise refusal(f"torch {torch} on Python {python}")
    if version["patch"]:
        return Pair(python, version["minor"] + version["patch"])
    return Pair(python, release.torch)


def parse(name: str = "") -> Pair:
    """The pair with a name such as py3.12-torch2.11, or the default for no name."""
    if not name:
        return DEFAULT
    parts = re.fullmatch(r"py(.+?)-torch(.+)", name)
    if parts is None:
        raise refusal(f"{name!r}, which is not a name like py3.12-torch2.11")
    return check(*parts.groups())


if __name__ == "__main__":
    pair = parse(*sys.argv[1:])
    facts = {"name": pair.name, "pythons": all_pythons(), "has_torchvision": pair.torch in VISION_PACKAGES}
    print(json.dumps({**pair._asdict(), **facts}))
