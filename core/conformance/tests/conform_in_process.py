"""conform_in_process.py PATTERN: runs those checks of `npukit conform` on NPUKIT_DRIVER, in this very process.

The command gives them to workers, which it kills. A tool such as compute-sanitizer needs a process that ends by itself.
"""

import fnmatch
import os
import sys

from _npukit import drivers
from _npukit.conformance import checks
from _npukit.settings import usable_cores


def main(pattern: str) -> bool:
    """Whether the driver took some case, and failed none."""
    if problem := checks.open(drivers.find(os.environ["NPUKIT_DRIVER"]), usable_cores()):
        print(f"The driver does not open. {problem}")
        return False
    has_passed = False
    for name in fnmatch.filter(dict(checks.tiers()), pattern):
        outcome, text, *_ = checks.run(name, lambda _: None)
        print(f"{name}: {outcome}. {text}")
        if outcome == "failed":  # The driver may be in any state.
            return False
        has_passed |= outcome == "passed"
    if not has_passed:
        print(f"The driver took no case of {pattern}.")
    return has_passed


if __name__ == "__main__":
    is_clean = main(*sys.argv[1:])
    sys.stdout.flush()
    os._exit(0 if is_clean else 1)  # The driver is still open, with its threads.
