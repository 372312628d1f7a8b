"""A thread beside the caller's work."""

import signal
import threading
from collections.abc import Callable
from contextlib import ExitStack


def in_background(work: Callable[[], object], name: str) -> threading.Thread:
    """The thread takes none of the process's signals: they are the application's."""
    thread = threading.Thread(target=work, name=f"askonce-{name}", daemon=True)
    with ExitStack() as restore:
        if hasattr(signal, "pthread_sigmask"):
            before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            restore.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
        thread.start()
    return thread
