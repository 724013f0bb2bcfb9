"""Ctrl-C that waits for a running import."""

import signal
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

POLL_SECONDS = 0.05
# An import that takes longer is interrupted.
IMPORT_TIMEOUT_SECONDS = 15


@contextmanager
def defer_interrupts_during_imports() -> Iterator[None]:
    """Raise `KeyboardInterrupt` only outside imports.

    Inside one, libraries swallow it, wrap it in an `ImportError`, or abort in their C++ code.
    """
    deadline = None

    def handle_interrupt(_signal_number: int, frame: FrameType | None) -> None:
        nonlocal deadline
        deadline = deadline or time.monotonic() + IMPORT_TIMEOUT_SECONDS
        if not _is_importing(frame) or time.monotonic() > deadline:
            deadline = None
            raise KeyboardInterrupt
        arguments = (threading.main_thread().ident, signal.SIGINT)
        timer = threading.Timer(POLL_SECONDS, signal.pthread_kill, arguments)
        timer.daemon = True
        timer.start()

    # A shell's background job ignores the signal, and only the main thread may set a handler.
    is_default = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not is_default or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, handle_interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def _is_importing(frame: FrameType | None) -> bool:
    stack = traceback.walk_stack(frame)
    return any(caller.f_code.co_filename.startswith("<frozen importlib") for caller, _ in stack)
