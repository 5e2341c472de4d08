"""Decides what Ctrl-C means to an autograd thread that is waiting for the device."""

import signal
import sys
import threading

from torch.autograd.graph import _engine_run_backward


def ends_backward() -> bool:
    """Whether the main thread sleeps in a backward pass, and will raise KeyboardInterrupt once it wakes."""
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    is_in_backward = frame is not None and frame.f_code is _engine_run_backward.__code__
    return is_in_backward and signal.getsignal(signal.SIGINT) is signal.default_int_handler
