"""Finds the wheels that a test target names in WHOLE_WHEEL and COMPONENT_WHEELS."""

import os
import zipfile
from importlib import metadata
from pathlib import Path

from runfiles import Runfiles


def wheels_in(variable):
    return [Runfiles.Create().Rlocation(path) for path in os.environ[variable].split()]


def wheel_of(name):
    wheels = wheels_in("WHOLE_WHEEL") + wheels_in("COMPONENT_WHEELS")
    (path,) = [path for path in wheels if Path(path).name.startswith(f"{name}-")]
    return path


def distribution_of(name):
    (info,) = [path for path in zipfile.Path(wheel_of(name)).iterdir() if path.name.endswith(".dist-info")]
    return metadata.PathDistribution(info)
