"""Holds each case of torch's databases to the fallbacks that fallbacks.txt lists for it.

A case that falls back compares the CPU with itself, so one that does so unexpectedly must fail. fallbacks.txt is for
one release of torch. Another release lists the cases that differ there in a file such as fallbacks-2.11.txt.
"""

from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

import npukit
from core.tests import declines
from core.tests.reference.share import EVERYTHING, ON_THE_HOST_DRIVER
from core.tests.releases import DEFAULT_RELEASE, RELEASE

BASE_FILE = Path(__file__).with_name("fallbacks.txt")
FILE = BASE_FILE if RELEASE == DEFAULT_RELEASE else BASE_FILE.with_name("fallbacks-{}.{}.txt".format(*RELEASE))
HEADER = """\
# The ATen ops that run on the CPU when the host driver runs torch's test databases. Any other case has no fallback.
# A line is DATABASE ENTRY VARIANT...: OP..., and a + marks an op that only samples outside the seeded share reach.
# `tools/bazel run //core/tests/reference:record` writes this file.
"""
HEADER_OF_DIFFERENCES = """\
# The cases that differ from fallbacks.txt on this release of torch. `:record` writes this file, when built for it.
"""

# While the file is being written: what each case that passed has met.
recorded = None


def parse(text):
    """For each (database, entry, variant), its ops, and whether the share reaches each."""
    table = {}
    for line in text.splitlines():
        if line.startswith("#"):
            continue
        case, _, ops = line.partition(":")
        database, entry, *variants = case.split()
        for variant in variants:
            table[database, entry, variant] = {op.removeprefix("+"): not op.startswith("+") for op in ops.split()}
    return table


# What holds for a case that FILE does not list.
INHERITED = {} if FILE == BASE_FILE else parse(BASE_FILE.read_text())
LISTED = INHERITED | (parse(FILE.read_text()) if FILE.exists() else {})


def render(table):
    variants = defaultdict(list)
    for case, ops in sorted(table.items()):
        if ops != INHERITED.get(case, {}):
            database, entry, variant = case
            words = "".join(f" {op}" if in_share else f" +{op}" for op, in_share in sorted(ops.items()))
            variants[database, entry, words].append(variant)
    lines = [f"{database} {entry} {' '.join(names)}:{words}\n" for (database, entry, words), names in variants.items()]
    header = HEADER if FILE == BASE_FILE else HEADER_OF_DIFFERENCES
    return header + "".join(lines)


@contextmanager
def expected(*case):
    """Around the work of one (database, entry, variant). Another driver may add what it is expected to decline."""
    npukit.reset_counts()
    yield
    met = declines.counted()
    listed = LISTED.get(case, {})
    if recorded is not None:
        recorded[case] = met
    elif ON_THE_HOST_DRIVER:
        due = {op for op, in_share in listed.items() if in_share or EVERYTHING}
        assert met == due, f"{FILE.name} lacks {sorted(met - due)}, and lists in vain {sorted(due - met)}"
    else:
        declines.expect(met - listed.keys())
