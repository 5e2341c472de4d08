"""Reads the NPUKIT_ variables. The runtime calls this when it first needs its driver."""

import math
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from _npukit import affinity, drivers, launcher, profiles
from _npukit.runtime import MAX_DEVICES
from _npukit.text import printable

MAX_THREADS = 1024

# What is read in the place of a variable that is not set. `torch_npu` adds the Ascend names.
ALIASES: dict[str, str] = {}


@dataclass(frozen=True)
class Settings:
    """The checked values of the NPUKIT_ variables, as the runtime reads them."""

    driver: str
    devices: int
    threads: int
    cores: list[int]
    visible_devices: list[int] | None
    launch_blocking: bool
    sanitizer: bool
    report: bool
    injects_faults: bool
    profile: profiles.Profile | None


def _chosen(variable: str) -> str:
    return variable if variable in os.environ else ALIASES.get(variable, variable)


def _text(variable: str) -> str:
    return os.environ.get(variable, "").strip()


def _refuse(variable: str, choices: str) -> ValueError:
    return ValueError(f'{variable} is "{printable(os.environ[variable])}". Choose {choices}.')


def _count(variable: str, most: int) -> int | None:
    if not (text := _text(variable)):
        return None
    if re.fullmatch("[0-9]{1,9}", text) and 1 <= int(text) <= most:
        return int(text)
    raise _refuse(variable, f"a whole number from 1 to {most}")


def _switch(variable: str) -> bool:
    if _text(variable) not in ("", "0", "1"):
        raise _refuse(variable, "0 or 1")
    return _text(variable) == "1"


def _visible_devices() -> list[int] | None:
    variable = _chosen("NPUKIT_VISIBLE_DEVICES")
    if variable not in os.environ:
        return None
    if _text(variable) in ("", "-1"):
        return []
    if re.fullmatch(r"[0-9]{1,9}(\s*,\s*[0-9]{1,9})*,?", _text(variable)):
        ordinals = [int(number) for number in re.findall("[0-9]+", _text(variable))]
        if len(set(ordinals)) == len(ordinals) and max(ordinals) < MAX_DEVICES:
            return ordinals
    raise _refuse(variable, f'different numbers below {MAX_DEVICES} with commas between, such as "0,2", or "" for none')


def _core_quotas(proc: Path, root: Path) -> list[float]:
    """The limits, in cores, of this process's control groups and of those above them."""
    quotas = []
    for line in os.fsdecode((proc / "self/cgroup").read_bytes()).splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        for level in (path := Path(group.lstrip("/")), *path.parents):
            with suppress(OSError, ValueError):  # No such file, or "max".
                quota, period = " ".join((root / controllers / level / name).read_text() for name in files).split()
                quotas.append(int(quota) / int(period))
    return [quota for quota in quotas if quota > 0]


def usable_cores(proc: Path = Path("/proc"), cgroups: Path = Path("/sys/fs/cgroup"), ranks: int = 1) -> int:
    """This rank's share. Pinned ranks divide their launcher's cores, since their own are a share already."""
    own = affinity.allowed()
    shared = [len(own | launcher.cores() if ranks > 1 else own)]
    with suppress(OSError):
        shared += map(math.ceil, _core_quotas(proc, cgroups))
    share = max(min(shared) // ranks, 1)
    return min(share, len(own))


def _openmp_threads(ranks: int) -> int | None:
    """What the user asks of OpenMP's outermost level. As OpenMP does, this passes over a bad value."""
    outermost = _text("OMP_NUM_THREADS").partition(",")[0].strip()
    if not re.fullmatch("[0-9]{1,9}", outermost):
        return None
    may_be_torchruns = outermost == "1" and ranks > 1 and "TORCHELASTIC_RUN_ID" in os.environ
    if may_be_torchruns and not launcher.started_with("OMP_NUM_THREADS"):
        return None
    return min(int(outermost), MAX_THREADS)


def _threads(ranks: int) -> int:
    return _count("NPUKIT_NUM_THREADS", MAX_THREADS) or _openmp_threads(ranks) or usable_cores(ranks=ranks)


def _cores() -> list[int]:
    """Empty, unless the driver's threads would inherit too few."""
    allowed = affinity.allowed()
    return [] if allowed == os.sched_getaffinity(0) else sorted(allowed)


def _profile() -> profiles.Profile | None:
    if not (choice := _text("NPUKIT_PROFILE")):
        return None
    profile = profiles.load(choice)
    if profiles.is_transient(choice):  # For the next try to open the driver, and for child processes.
        os.environ["NPUKIT_PROFILE"] = profiles.as_json(profile)
    return profile


def from_environment() -> Settings:
    """Reads the variables. Raises ValueError for a bad value, and DriverError for a driver that is not there."""
    visible = _visible_devices()
    ranks = _count("LOCAL_WORLD_SIZE", MAX_THREADS) or 1
    return Settings(
        devices=_count("NPUKIT_DEVICES", MAX_DEVICES) or (max(visible) + 1 if visible else min(ranks, MAX_DEVICES)),
        threads=_threads(ranks),
        cores=_cores(),
        visible_devices=visible,
        launch_blocking=_switch(_chosen("NPUKIT_LAUNCH_BLOCKING")),
        sanitizer=_switch("NPUKIT_SANITIZER"),
        report=_switch("NPUKIT_REPORT"),
        injects_faults=_switch("_NPUKIT_FAULTS"),
        profile=_profile(),
        driver=drivers.find(_text("NPUKIT_DRIVER") or "host"),
    )
