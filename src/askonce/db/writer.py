"""Group commit: one thread applies whatever has queued up while it was busy, then answers everyone.

A lone command goes at once; under load, batches grow until the commit's cost is shared by enough commands
to keep up.

The thread and an event loop take turns. Only one can run Python at a time, and passing the GIL to and fro
costs a fifth of what both can do. So after answering several callers, the thread pauses until their loop has
no more commands to add. It never pauses while a thread waits for it, since that may be the loop's own.
"""

import asyncio
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar
from weakref import WeakSet

from askonce.db import threads
from askonce.db.errors import OverloadedError
from askonce.db.lines import Lines, is_within_share

C = TypeVar("C")
R = TypeVar("R")
#: A coroutine's future, or a function that takes the result and wakes a thread.
_Waiter = asyncio.Future[Any] | Callable[[Any], object]
_Answers = dict[asyncio.Future[Any], object]
#: So many turns of a loop lead from an answer to the same caller's next command.
_CALM_TURNS = 4
#: A loop may never be calm, or be blocked.
_LONGEST_PAUSE_SECONDS = 0.025


class BatchWriter(Generic[C, R]):
    """Runs `apply(commands) -> one result or exception each`, for callers on any thread or event loop.

    `apply` may stop early, and give results for the first few only; the others come again. With `owner_of`,
    each owner's commands keep their order, owners take turns, and none can fill the queue.

    The thread starts on first use in each process. A queued command is applied even if its caller has
    stopped waiting.
    """

    def __init__(
        self,
        apply: Callable[[Sequence[C]], Sequence[R | Exception]],
        *,
        max_batch: int = 128,
        max_queued: int = 10_000,
        owner_of: Callable[[C], Hashable] | None = None,
    ) -> None:
        self._apply = apply
        self._max_batch = max_batch
        self._max_queued = max_queued
        self._owner_of = owner_of
        self._closed = False
        self._reset()
        _writers.add(self)

    @property
    def queued(self) -> int:
        return len(self._lines) - self._in_hand

    def submit(self, command: C) -> asyncio.Future[R]:
        """Queue a command from a coroutine; await the result."""
        future: asyncio.Future[R] = asyncio.get_running_loop().create_future()
        self._enqueue(command, future)
        return future

    def call(self, command: C) -> R:
        """Queue a command from a plain thread and wait for the result."""
        results: list[R | Exception] = []

        def start(wake: Callable[[], object]) -> None:
            def take(result: R | Exception) -> None:
                results.append(result)
                wake()

            self._enqueue(command, take)

        with self._awaited():
            threads.wait_for(start)
        if isinstance(result := results.pop(), Exception):
            raise result
        return result

    def close(self) -> None:
        """Apply what is queued, then stop."""
        with self._lock:
            self._closed = True
            self._bell.put(None)
        if self._thread:
            with self._awaited():
                self._thread.join()

    @contextmanager
    def _awaited(self) -> Iterator[None]:
        self._blocked.add(caller := object())
        try:
            if pause := self._pause:
                pause.put(None)
            yield
        finally:
            self._blocked.discard(caller)

    def _reset(self) -> None:
        self._lock = threads.new_lock()
        self._lines: Lines[tuple[C, _Waiter]] = Lines()
        self._in_hand = 0
        self._bell: SimpleQueue[None] = threads.new_queue()
        self._thread: threads.Thread | None = None
        #: One for each thread that waits for the writer.
        self._blocked: set[object] = set()
        #: During a pause, the queue that ends it.
        self._pause: SimpleQueue[None] | None = None

    def _enqueue(self, command: C, waiter: _Waiter) -> None:
        owner = self._owner_of(command) if self._owner_of else None
        with self._lock:
            if self._closed:
                raise OverloadedError("The writer has stopped.")
            waiting = len(self._lines)
            free = self._max_queued - waiting + self._in_hand
            if free <= 0 or (owner and not is_within_share(self._lines.count_of(owner), free)):
                raise OverloadedError(f"{self.queued} writes are already waiting.")
            if self._thread is None:
                self._thread = threads.Thread(self._run)
            self._lines.add(owner, (command, waiter))
            if not waiting:
                self._bell.put(None)

    def _run(self) -> None:
        while not self._closed or self._lines:
            self._bell.get()
            while self._lines:
                self._apply_next_batch()

    def _apply_next_batch(self) -> None:
        with self._lock:
            batch = self._lines.offer(self._max_batch)
            self._in_hand = len(batch)
        try:
            results = self._apply([command for command, _ in batch])
        except Exception as error:
            results = [error] * len(batch)
        with self._lock:
            self._lines.served(len(results))
            self._in_hand = 0
        by_loop = _deliver([waiter for _, waiter in batch[: len(results)]], results)
        if busy := next((loop for loop, answers in by_loop.items() if len(answers) > 1), None):
            self._pause_for(busy)

    def _pause_for(self, loop: asyncio.AbstractEventLoop) -> None:
        # Set before `_blocked` is read, so a thread that comes later finds it.
        self._pause = pause = threads.new_queue()

        def look(waited: int, calm_turns: int) -> None:
            waiting = len(self._lines)
            calm_turns = calm_turns + 1 if waiting == waited else 0
            if calm_turns == _CALM_TURNS or waiting >= self._max_batch:
                pause.put(None)
            elif self._pause is pause:
                loop.call_soon(look, waiting, calm_turns)

        if not self._blocked:
            with suppress(RuntimeError, Empty):  # The loop has closed, or takes too long.
                loop.call_soon_threadsafe(look, -1, 0)
                pause.get(timeout=_LONGEST_PAUSE_SECONDS)
        self._pause = None


def _deliver(
    waiters: Sequence[_Waiter], results: Sequence[object]
) -> dict[asyncio.AbstractEventLoop, _Answers]:
    """Wake each event loop once for the whole batch, not once for each command."""
    by_loop: defaultdict[asyncio.AbstractEventLoop, _Answers] = defaultdict(dict)
    for waiter, result in zip(waiters, results, strict=True):
        if isinstance(waiter, asyncio.Future):
            by_loop[waiter.get_loop()][waiter] = result
        else:
            waiter(result)
    for loop, answers in by_loop.items():
        with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            loop.call_soon_threadsafe(_settle, answers)
    return by_loop


def _settle(results: _Answers) -> None:
    for future, result in results.items():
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
