"""Which of the hardware that tests are tagged with this machine has."""

from __future__ import annotations

import os
import shutil
import subprocess
from pathlib import Path


def _can_join_namespaces() -> bool:
    cable = "ip link add one type veth peer name other"
    return subprocess.run(f"unshare --net --mount sh -c '{cable}'", shell=True, capture_output=True).returncode == 0


def missing() -> dict[str, str]:
    """The reason, for each tag whose tests cannot run here. Every machine has `hw-host` and `hw-opencl`."""
    flags = set(Path("/proc/cpuinfo").read_text().split())
    reasons = {}
    if not flags >= {"avx512f", "avx512vl", "avx512dq", "avx512bw"}:
        reasons["hw-avx512"] = "this CPU has no AVX-512"
    if len(os.sched_getaffinity(0)) < 2:
        reasons["hw-multi-device"] = "two devices need a core each, and this process may use only one"
    if not all(shutil.which(tool, path="/bin:/usr/bin:/usr/local/bin") for tool in ("cc", "c++", "make")):
        reasons["hw-cc"] = "a vendor's build needs the machine's own cc, c++ and make"
    gpus = [*Path("/dev").glob("nvidia[0-9]*"), *Path("/dev/dri").glob("renderD*")]
    if not gpus or not any(Path("/etc/OpenCL/vendors").glob("*.icd")):
        reasons["hw-gpu"] = "there is no GPU with an OpenCL driver"
    if not any(Path("/dev").glob("nvidia[0-9]*")):
        reasons["hw-cuda"] = "there is no NVIDIA GPU"
    if not _can_join_namespaces():
        reasons["hw-namespaces"] = "network namespaces need root, and the commands unshare and ip"
    return reasons
