"""Checks a driver on this machine's hardware, from the folder that pack.py has filled.

It needs this checkout, the Python and torch that the wheels were built for, and no network. It installs nothing.
"""

from __future__ import annotations

import argparse
import importlib.util
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, NamedTuple

sys.dont_write_bytecode = True
sys.path.insert(0, os.path.dirname(os.path.abspath(__file__)))
import parts

DEFAULT_SECONDS = 450
SECONDS_TO_STOP = 20  # An interrupted job writes what it has found so far.
MOST_DEFAULT_JOBS = 8
SHOWN_LINES = {True: 4, False: 40}  # Of a job's output, by whether it passed. The log has all of it.
# The machine's other packages may be compiled against its own copy of these.
KEPT_IF_INSTALLED = {"numpy"}


class Outcome(NamedTuple):
    is_failure: bool
    text: str


def unpack(folder: Path, site: Path) -> None:
    wheels = sorted(folder.glob("*.whl"))
    if sum(wheel.name.startswith("npukit-") for wheel in wheels) != 1:
        sys.exit(f"check.py: {folder} must hold one wheel of npukit. tools/hardware_check/pack.py fills such a folder.")
    own_tag = f"cp{sys.version_info.major}{sys.version_info.minor}"
    for wheel in wheels:
        name, *_, python_tag, _abi, _platform = wheel.stem.split("-")
        if python_tag.startswith("cp") and python_tag != own_tag:
            sys.exit(f"check.py: {wheel.name} is for {python_tag}, and this Python is {own_tag}. See pack.py --pair.")
        if name in KEPT_IF_INSTALLED and importlib.util.find_spec(name):
            continue
        try:
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(site)
        except zipfile.BadZipFile:
            sys.exit(f"check.py: {wheel} is damaged. Copy it again.")


def environment_for(site: Path, driver: str) -> dict[str, str]:
    path = [str(site), str(parts.ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
    return os.environ | {
        "NPUKIT_DRIVER": driver,
        "PYTHONPATH": os.pathsep.join(path),
        "PYTHONUNBUFFERED": "1",
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # The machine's plugins are for the machine's pytest.
    }


def send(process: subprocess.Popen[bytes], number: signal.Signals) -> None:
    """To the job, and all that it has started."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, number)


def all_end_by(processes: list[subprocess.Popen[bytes]], deadline: float) -> bool:
    try:
        for process in processes:
            process.wait(max(deadline - time.monotonic(), 0))
    except subprocess.TimeoutExpired:
        return False
    return True


def report(job: parts.Job, status: int, output: IO[bytes], log: IO[str]) -> None:
    output.seek(0)
    lines = output.read().decode(errors="replace").splitlines()
    settings = [f"{name}={value}" for name, value in job.variables.items()]
    print(
        f"$ {shlex.join([*settings, *job.command])}", *lines, f"Exit status {status}\n", sep="\n", file=log, flush=True
    )
    print(*(lines if job.is_shown_whole else lines[-SHOWN_LINES[status == 0] :]), sep="\n", flush=True)


def run_stage(jobs: list[parts.Job], environment: dict[str, str], deadline: float, log: IO[str]) -> list[str]:
    """Runs the jobs side by side, and says what went wrong."""
    problems = []
    with ExitStack() as stack:
        outputs = [stack.enter_context(tempfile.TemporaryFile()) for _ in jobs]
        processes = []
        for job, output in zip(jobs, outputs, strict=True):
            process = subprocess.Popen(
                job.command,
                cwd=parts.ROOT,
                env=environment | job.variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            stack.callback(send, process, signal.SIGKILL)
            processes.append(process)
        if not all_end_by(processes, deadline):
            problems.append("it ran out of time")
            for process in processes:
                send(process, signal.SIGINT)
            all_end_by(processes, time.monotonic() + SECONDS_TO_STOP)
        for job, process, output in zip(jobs, processes, outputs, strict=True):
            send(process, signal.SIGKILL)
            report(job, process.wait(), output, log)
    if failures := sum(process.returncode != 0 for process in processes):
        problems.append(f"{failures} of {len(jobs)} jobs failed")
    return problems


def run_part(name: str, setup: parts.Setup, environment: dict[str, str], seconds: int) -> Outcome:
    start = time.monotonic()
    deadline = start + seconds
    try:
        opening, *stages = parts.PARTS[name].stages(setup)
    except parts.AbsentError as error:
        return Outcome(False, f"not run: {error}")
    except OSError as error:
        return Outcome(True, f"FAILED: {error}")
    log_path = setup.out / f"{name}.log"
    with log_path.open("w") as log:
        if run_stage(opening, environment, deadline, log):
            return Outcome(True, f"FAILED: the driver did not open. See {log_path}")
        problems = []
        for stage in stages:
            problems += run_stage(stage, environment, deadline, log)
            if time.monotonic() >= deadline:
                break
    taken = f"in {time.monotonic() - start:.0f} s"
    if problems:
        return Outcome(True, f"FAILED {taken}: {', '.join(problems)}. See {log_path}")
    return Outcome(False, f"{parts.PARTS[name].success} {taken}")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f'"{text}" is not a whole number above 0')
    return int(text)


def parse_arguments() -> argparse.Namespace:
    listing = [f"  {name:<25}{part.summary}" for name, part in parts.PARTS.items()]
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="\n".join(["parts:", *listing]), formatter_class=argparse.RawTextHelpFormatter
    )
    jobs = min(len(os.sched_getaffinity(0)), MOST_DEFAULT_JOBS)
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="what pack.py has filled")
    parser.add_argument("parts", nargs="+", choices=["all", *parts.PARTS], metavar="PART", help="see below, or: all")
    parser.add_argument("--driver", default="cuda", help="as NPUKIT_DRIVER names it (default: %(default)s)")
    parser.add_argument("--out", type=Path, metavar="FOLDER", help="for the logs (default: results, in FOLDER)")
    parser.add_argument("--jobs", type=positive, default=jobs, help="processes at a time (default: %(default)s)")
    parser.add_argument(
        "--seconds", type=positive, default=DEFAULT_SECONDS, help="after which a part fails (default: %(default)s)"
    )
    parser.add_argument("--rehearse", action="store_true", help="benchmark at tiny sizes, against the CPU")
    return parser.parse_args()


def main() -> int:
    options = parse_arguments()
    names = list(parts.PARTS) if "all" in options.parts else options.parts
    driver = os.path.abspath(options.driver) if os.path.isfile(options.driver) else options.driver
    out = (options.out or options.folder / "results").absolute()
    outcomes = {}
    with tempfile.TemporaryDirectory() as scratch:
        site = Path(scratch, "site")
        unpack(options.folder, site)
        try:
            out.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            sys.exit(f"check.py: {error}. Choose another folder with --out.")
        setup = parts.Setup(driver, options.jobs, options.rehearse, options.folder.absolute(), out, Path(scratch))
        for name in names:
            print(f"== {name}", flush=True)
            outcomes[name] = run_part(name, setup, environment_for(site, driver), options.seconds)
    print("", *(f"{name}: {outcome.text}" for name, outcome in outcomes.items()), sep="\n")
    return any(outcome.is_failure for outcome in outcomes.values())


if __name__ == "__main__":
    # The jobs have process groups of their own, so this process has to end them.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
