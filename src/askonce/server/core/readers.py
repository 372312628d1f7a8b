"""The threads that read. Callers take turns at them."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from askonce.db import Connection, Database
from askonce.db.lines import Lines

T = TypeVar("T")

_THREADS = 4


class Readers:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._pool = ThreadPoolExecutor(_THREADS, thread_name_prefix="askonce-reader")
        self._lock = threading.Lock()
        self._lines: Lines[tuple[Callable[[Connection], Any], asyncio.Future[Any]]] = Lines()

    def read(self, query: Callable[[Connection], T], owner: str = "") -> asyncio.Future[T]:
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        with self._lock:
            self._lines.add(owner, (query, future))
        self._pool.submit(self._read_next)
        return future

    def close(self) -> None:
        self._pool.shutdown()

    def _read_next(self) -> None:
        with self._lock:
            [(query, future)] = self._lines.offer(1)
            self._lines.served(1)
        if future.cancelled():
            return
        try:
            outcome = future.set_result, self._database.read(query)
        except Exception as error:
            outcome = future.set_exception, error
        with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            future.get_loop().call_soon_threadsafe(_settle, future, *outcome)


def _settle(future: asyncio.Future[Any], settle: Callable[[Any], None], outcome: object) -> None:
    if not future.done():
        settle(outcome)
