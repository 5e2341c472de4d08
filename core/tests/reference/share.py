"""How much of torch's databases a run covers: a seeded share, or with TEST_EVERYTHING=1 all of it."""

import os
import random

import pytest

from core.tests.reference.known_failures import KNOWN_FAILURES

EVERYTHING = os.environ.get("TEST_EVERYTHING") == "1"
ON_THE_HOST_DRIVER = not os.environ.get("NPUKIT_DRIVER")  # Another may not have its known failures.
MOST_SAMPLES = 10**6 if EVERYTHING else 4


def cases(database, entries, variants_of, *always):
    """Parameters (name, variant). A share has the variants `always` of each entry, and one more."""
    for name, entry in entries.items():
        variants = [str(variant).removeprefix("torch.") for variant in variants_of(entry)]
        others = [variant for variant in variants if variant not in always]
        chosen = variants if EVERYTHING else {*always, *random.Random(name).sample(others, min(len(others), 1))}
        for variant in (variant for variant in variants if variant in chosen):
            marks = [
                pytest.mark.xfail(reason=failure.reason, strict=ON_THE_HOST_DRIVER, raises=AssertionError)
                for failure in KNOWN_FAILURES[database]
                if failure.covers(name, variant, EVERYTHING) and (failure.on_host or not ON_THE_HOST_DRIVER)
            ]
            marks.append(pytest.mark.variant(name=variant))
            yield pytest.param(name, variant, marks=marks, id=f"{name}-{variant}")
