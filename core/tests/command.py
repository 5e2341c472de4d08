"""Runs the `npukit` command, for the tests of each package that adds to it."""

from core.tests.support import run_python

MAIN = "from _npukit.cli import main; sys.exit(main())"
CLOSE_THE_PIPE = "import os; reader, writer = os.pipe(); os.dup2(writer, 1); os.close(reader)"


def npukit(*arguments, before="", **variables):
    """The finished process. It first runs the statements in `before`."""
    code = f"import sys; {before or 'pass'}; {MAIN}"
    return run_python("-c", code, *arguments, **variables)


def check_refusal(result, message):
    """The command failed with one line, which begins with `message`."""
    assert result.returncode == 1
    assert result.stderr.startswith(f"npukit: {message}")
    assert result.stderr.count("\n") == 1
