"""Reads the NPUKIT_ variables. The runtime calls this when it first needs its driver."""

import math
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from _npukit import drivers, profiles
from _npukit.runtime import MAX_DEVICES

MAX_THREADS = 1024

# What is read in the place of a variable that is not set. `torch_npu` adds the Ascend names.
ALIASES: dict[str, str] = {}


@dataclass(frozen=True)
class Settings:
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
    return ValueError(f'{variable} is "{os.environ[variable]}". Choose {choices}.')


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
    for line in (proc / "self/cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        for level in (path := Path(group.lstrip("/")), *path.parents):
            with suppress(OSError, ValueError):  # No such file, or "max".
                quota, period = " ".join((root / controllers / level / name).read_text() for name in files).split()
                quotas.append(int(quota) / int(period))
    return [quota for quota in quotas if quota > 0]


def usable_cores(proc: Path = Path("/proc"), cgroups: Path = Path("/sys/fs/cgroup")) -> int:
    cores = [len(os.sched_getaffinity(0))]
    with suppress(OSError):
        cores += map(math.ceil, _core_quotas(proc, cgroups))
    return min(cores)


def from_environment() -> Settings:
    visible = _visible_devices()
    ranks = _count("LOCAL_WORLD_SIZE", MAX_THREADS) or 1
    return Settings(
        devices=_count("NPUKIT_DEVICES", MAX_DEVICES) or (max(visible) + 1 if visible else min(ranks, MAX_DEVICES)),
        threads=_count("NPUKIT_NUM_THREADS", MAX_THREADS) or max(usable_cores() // ranks, 1),
        cores=[],
        visible_devices=visible,
        launch_blocking=_switch(_chosen("NPUKIT_LAUNCH_BLOCKING")),
        sanitizer=_switch("NPUKIT_SANITIZER"),
        report=_switch("NPUKIT_REPORT"),
        injects_faults=_switch("_NPUKIT_FAULTS"),
        profile=profiles.load(choice) if (choice := _text("NPUKIT_PROFILE")) else None,
        driver=drivers.find(_text("NPUKIT_DRIVER") or "host"),
    )
