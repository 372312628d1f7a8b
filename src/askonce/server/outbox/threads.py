"""Blocking calls that may never return."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def on_own_thread(call: Callable[[], T]) -> asyncio.Future[T]:
    """In a pool, a few stuck calls would hold up every other receiver, and the process's exit."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="askonce-sender", daemon=True).start()
    return asyncio.wrap_future(future)
