"""Threads of the operating system, and waiting for them, also where gevent has made greenlets of threads.

A greenlet stands still while the application is inside a C driver, and would freeze the application while it
was inside one itself. So the threads that write and that renew leases are real ones, with real locks.
"""

import sys
from _thread import LockType
from collections.abc import Callable
from importlib import import_module
from queue import SimpleQueue
from typing import Any


def new_lock() -> LockType:
    return _unpatched("_thread", "allocate_lock")()  # type: ignore[no-any-return]


def new_queue() -> SimpleQueue[Any]:
    return _unpatched("queue", "SimpleQueue")()  # type: ignore[no-any-return]


class Thread:
    """Starts at once, and does not keep the process alive."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._alive = new_lock()
        self._alive.acquire()
        _unpatched("_thread", "start_new_thread")(self._run, (work,))

    def join(self) -> None:
        with self._alive:
            pass

    def _run(self, work: Callable[[], None]) -> None:
        try:
            work()
        finally:
            self._alive.release()


def wait_for(start: Callable[[Callable[[], object]], None]) -> None:
    """Call `start(wake)`, and block this thread or greenlet until some thread calls `wake`."""
    monkey = sys.modules.get("gevent.monkey")
    if monkey is None or not monkey.is_anything_patched():
        woken: SimpleQueue[None] = new_queue()
        start(lambda: woken.put(None))
        woken.get()
        return
    loop, event = import_module("gevent").get_hub().loop, import_module("gevent.event").Event()
    with loop.async_() as watcher:
        watcher.start(bool)  # Or a hub with nothing else to watch would take this wait for a deadlock.
        start(lambda: loop.run_callback_threadsafe(event.set))
        event.wait()


def _unpatched(module: str, name: str) -> Any:
    monkey = sys.modules.get("gevent.monkey")
    return monkey.get_original(module, name) if monkey else getattr(sys.modules[module], name)
