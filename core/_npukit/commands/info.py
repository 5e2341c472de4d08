"""Show the driver, the devices and the settings."""

import argparse
import os
import platform
from importlib import metadata

from _npukit import runtime
from _npukit.commands import open_driver
from _npukit.version import TORCH_VERSION, VERSION

TIERS = ("copies only", "programs", "named kernels")


def configure(parser: argparse.ArgumentParser) -> None:
    """It has no flags."""


def describe_torch() -> str:
    """The installed version of torch, read without importing it, and ours if that differs."""
    try:
        installed = metadata.version("torch")
    except metadata.PackageNotFoundError:
        installed = "not installed"
    return installed if installed.partition("+")[0] == TORCH_VERSION else f"{installed} (npukit needs {TORCH_VERSION})"


def main(options: argparse.Namespace) -> None:
    """Opens the driver, and prints one fact to a line."""
    count = open_driver()
    driver = runtime.describe_driver()
    rows = {
        "npukit": VERSION,
        "torch": describe_torch(),
        "Python": platform.python_version(),
        "driver": f"{driver['name']}, ABI {driver['abi_version']}, tier {driver['tier']} ({TIERS[driver['tier']]})",
        "library": driver["path"],
        "profile": driver["profile"] or "none",
        "threads": driver["threads"],
        "fallback": os.environ.get("NPUKIT_FALLBACK") or "warn",
        "devices": count,
    }
    for index in range(count):
        device = runtime.describe_device(index)
        lacking = [dtype for dtype in runtime.DTYPES if dtype not in device["dtypes"]]
        facts = [device["name"], runtime.format_size(device["total_memory"])]
        facts.append("host-addressable" if device["host_addressable"] else "memory that the host cannot touch")
        rows[f"npu:{index}"] = ", ".join(facts + [f"no {dtype}" for dtype in lacking])
    for label, text in rows.items():
        print(f"{label:<10}{text}")
