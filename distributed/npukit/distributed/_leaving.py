"""Tells a rank that has finished from one that has failed, and shuts its groups down at exit.

One that has finished owes the others its share of the queued collectives, however late they are. One that has failed
must not wait for them, since they may never make those calls.
"""

import atexit
import functools
import sys
import threading
from typing import Any, NoReturn

from npukit.distributed import _C

_exit_status: Any = None


def is_on_error() -> bool:
    """Whether this thread is handling an error, or the process is exiting because of one."""
    error = sys.exc_info()[1]
    if isinstance(error, SystemExit):
        return bool(error.code)
    if error is not None and not isinstance(error, GeneratorExit):
        return True
    is_exiting = not threading.main_thread().is_alive()
    return is_exiting and (hasattr(sys, "last_value") or bool(_exit_status))


def _shut_down_groups() -> None:
    """Queued work is dropped at exit, but the other ranks need this one's share of theirs."""
    groups = _C.live_groups()
    try:
        for group in groups:
            group.shutdown()
    except BaseException:
        for group in groups:
            group.abort()
        raise


def register() -> None:
    """Python does not tell exit handlers the status, and `mp.spawn` turns errors into `sys.exit(1)`."""
    original = sys.exit

    @functools.wraps(original)
    def exit_and_note_status(status: Any = None, /) -> NoReturn:
        global _exit_status
        if threading.current_thread() is threading.main_thread():
            _exit_status = status
        original(status)

    sys.exit = exit_and_note_status
    atexit.register(_shut_down_groups)
