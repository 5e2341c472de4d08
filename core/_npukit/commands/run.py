"""Run an unchanged program, in which `import torch` registers npu, and `torch_npu` can be imported."""

import argparse
import os
import signal
import sys
from importlib import metadata

from _npukit.commands import CommandError, first_line, open_driver

# The entry points that prepare the program's environment. Each is a function that may change `os.environ`.
HOOKS = "npukit.run_hooks"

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
    """Adds the command's arguments."""
    for flag, (variable, value) in FLAGS.items():
        parser.add_argument(flag, dest=variable, metavar=value, help=f"sets {variable}")
    for flag, (variable, effect) in SWITCHES.items():
        parser.add_argument(flag, dest=variable, action="store_const", const="1", help=f"{effect} (sets {variable})")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="COMMAND...", help="such as: python train.py")


def _set_variables(options: argparse.Namespace) -> None:
    for variable, _ in (FLAGS | SWITCHES).values():
        value = getattr(options, variable)
        if value is not None:
            os.environ[variable] = value
    os.environ["NPUKIT_DRIVER"] = os.environ.get("NPUKIT_DRIVER") or "host"
    for variable in ("NPUKIT_DRIVER", "NPUKIT_PROFILE"):
        value = os.environ.get(variable, "")
        looks_like_path = os.sep in value or "." in value
        if looks_like_path and os.path.isfile(value):
            os.environ[variable] = os.path.abspath(value)  # The program may change its directory.


def _call_hooks() -> None:
    """In the order of their names. One that fails is reported, since the program may not need it."""
    entries = metadata.entry_points(group=HOOKS)
    for name in sorted(entries.names):
        entry = entries[name]
        try:
            hook = entry.load()
            hook()
        except Exception as error:
            print(f'npukit: The run hook "{name}" ({entry.value}) failed: {first_line(error)}', file=sys.stderr)


def main(options: argparse.Namespace) -> None:
    """Sets and checks the variables, and then replaces this process with the command."""
    command = options.command
    if command[:1] == ["--"]:
        command = command[1:]
    if not command or not command[0]:
        raise CommandError("Name a command to run, such as: npukit run python train.py")
    _set_variables(options)
    open_driver()
    _call_hooks()
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the command would inherit that.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        advice = f" Try: npukit run python {command[0]}" if command[0].endswith(".py") else ""
        raise CommandError(f'Cannot run "{command[0]}": {error.strerror}.{advice}') from error
