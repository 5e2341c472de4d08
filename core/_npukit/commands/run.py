"""Run an unchanged program, in which `import torch` registers npu, and `torch_npu` can be imported."""

import argparse
import os
import signal
import sys

from _npukit import compat
from _npukit.commands import CommandError, open_driver

FLAGS = {
    "--driver": ("NPUKIT_DRIVER", "NAME_OR_PATH"),
    "--devices": ("NPUKIT_DEVICES", "COUNT"),
    "--profile": ("NPUKIT_PROFILE", "NAME_OR_PATH"),
    "--fallback": ("NPUKIT_FALLBACK", "warn|error|allow"),
    "--threads": ("NPUKIT_NUM_THREADS", "COUNT"),
}
SWITCHES = {
    "--sanitizer": ("NPUKIT_SANITIZER", "raise on a race between streams"),
    "--report": ("NPUKIT_REPORT", "end with the kernels by time, the fallbacks, the waits and the peak memory"),
}


def configure(parser: argparse.ArgumentParser) -> None:
    for flag, (variable, value) in FLAGS.items():
        parser.add_argument(flag, dest=variable, metavar=value, help=f"sets {variable}")
    for flag, (variable, effect) in SWITCHES.items():
        parser.add_argument(flag, dest=variable, action="store_const", const="1", help=f"{effect} (sets {variable})")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="COMMAND...", help="such as: python train.py")


def offer_torch_npu() -> None:
    """Through the environment, so that child processes get it too."""
    if (found := compat.importable()) and not compat.is_ours(found):
        print(f"npukit: {compat.THEIRS.format(found.parent)}", file=sys.stderr)
    elif not found and (folder := compat.folder()):
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(folder)]))


def main(options: argparse.Namespace) -> None:
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command or not command[0]:
        raise CommandError("Name a command to run, such as: npukit run python train.py")
    for variable, _ in (FLAGS | SWITCHES).values():
        if (value := getattr(options, variable)) is not None:
            os.environ[variable] = value
    os.environ["NPUKIT_DRIVER"] = os.environ.get("NPUKIT_DRIVER") or "host"
    for variable in ("NPUKIT_DRIVER", "NPUKIT_PROFILE"):
        value = os.environ.get(variable, "")
        if (os.sep in value or "." in value) and os.path.isfile(value):
            os.environ[variable] = os.path.abspath(value)  # The program may change its directory.
    open_driver()
    offer_torch_npu()
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the command would inherit that.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        advice = f" Try: npukit run python {command[0]}" if command[0].endswith(".py") else ""
        raise CommandError(f'Cannot run "{command[0]}": {error.strerror}.{advice}') from error
