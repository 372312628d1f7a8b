"""Group commit: one thread applies whatever has queued up while it was busy, then answers everyone.

There is no timer. A lone command goes at once; under load, batches grow until the commit's cost is shared
by enough commands to keep up.
"""

import asyncio
import concurrent.futures
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, Generic, TypeVar
from weakref import WeakSet

from askonce.db.errors import OverloadedError

C = TypeVar("C")
R = TypeVar("R")
_Future = asyncio.Future[Any] | concurrent.futures.Future[Any]


class BatchWriter(Generic[C, R]):
    """Runs `apply(commands) -> one result or exception each`, for callers on any thread or event loop.

    The thread starts on first use in each process. A queued command is applied even if its caller has
    stopped waiting.
    """

    def __init__(
        self,
        apply: Callable[[Sequence[C]], Sequence[R | Exception]],
        *,
        name: str = "askonce-writer",
        max_batch: int = 128,
        max_queued: int = 10_000,
    ) -> None:
        self._apply = apply
        self._name = name
        self._max_batch = max_batch
        self._max_queued = max_queued
        self._closed = False
        self._reset()
        _writers.add(self)

    @property
    def queued(self) -> int:
        return self._queue.qsize()

    def submit(self, command: C) -> asyncio.Future[R]:
        """Queue a command from a coroutine; await the result."""
        future: asyncio.Future[R] = asyncio.get_running_loop().create_future()
        self._enqueue(command, future)
        return future

    def call(self, command: C) -> R:
        """Queue a command from a plain thread and wait for the result."""
        future: concurrent.futures.Future[R] = concurrent.futures.Future()
        self._enqueue(command, future)
        return future.result()

    def close(self) -> None:
        """Apply what is queued, then stop."""
        with self._lock:
            self._closed = True
            self._queue.put(None)
        if self._thread:
            self._thread.join()

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._queue: SimpleQueue[tuple[C, _Future] | None] = SimpleQueue()
        self._thread: threading.Thread | None = None

    def _enqueue(self, command: C, future: _Future) -> None:
        with self._lock:
            if self._closed:
                raise OverloadedError("The writer has stopped.")
            if self._queue.qsize() >= self._max_queued:
                raise OverloadedError(f"{self._max_queued} writes are already waiting.")
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name=self._name, daemon=True)
                self._thread.start()
            self._queue.put((command, future))

    def _run(self) -> None:
        while self._apply_next_batch():
            pass

    def _apply_next_batch(self) -> bool:
        taken = [self._queue.get()]
        while len(taken) < self._max_batch and not self._queue.empty():
            taken.append(self._queue.get())
        if batch := [entry for entry in taken if entry]:
            futures = [future for _, future in batch]
            try:
                answers = list(zip(futures, self._apply([command for command, _ in batch]), strict=True))
            except Exception as error:
                answers = [(future, error) for future in futures]
            _deliver(answers)
        return len(batch) == len(taken)


def _deliver(answers: Sequence[tuple[_Future, object]]) -> None:
    """Wake each event loop once for the whole batch, not once for each command."""
    by_loop: defaultdict[asyncio.AbstractEventLoop, list[tuple[_Future, object]]] = defaultdict(list)
    for answer in answers:
        if isinstance(answer[0], asyncio.Future):
            by_loop[answer[0].get_loop()].append(answer)
        else:
            _settle([answer])
    for loop, waiting in by_loop.items():
        with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            loop.call_soon_threadsafe(_settle, waiting)


def _settle(answers: Sequence[tuple[_Future, object]]) -> None:
    for future, result in answers:
        if future.done():
            continue
        if isinstance(result, Exception):
            future.set_exception(result)
        else:
            future.set_result(result)


_writers: WeakSet[BatchWriter[Any, Any]] = WeakSet()


def _forget_parents_threads() -> None:
    for writer in _writers:
        writer._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parents_threads)
