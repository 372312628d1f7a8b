"""A database named by a URL. Each thread gets its own connections, opened on first use."""

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar
from weakref import ref

from askonce.db import urls
from askonce.db.clock import ClockGuard
from askonce.db.connection import Connection
from askonce.db.errors import (
    ClockJumpError,
    CommitUnknownError,
    ConnectionLostError,
    DatabaseError,
    DeadlockError,
    TooMuchError,
    UnavailableError,
)
from askonce.db.sqlite import SQLiteConnection

C = TypeVar("C")
R = TypeVar("R")

_DEADLOCK_TRIES = 3


class _Held(dict[bool, Connection]):
    """One thread's connections, by whether they write. It is dropped when the thread ends."""


class Database:
    """`sqlite:///relative.db`, `sqlite:////absolute.db` or `postgresql://…`, in any spelling of `urls`.

    A URL that cannot work raises `ValueError` at once. Nothing connects until it is used.
    """

    def __init__(self, url: str, clock_guard: ClockGuard | None = None) -> None:
        place = urls.parse(url)
        self.sqlite_path = place if isinstance(place, Path) else None
        self._open: Callable[[bool], Connection]
        if isinstance(place, Path):
            self._open = lambda writes: SQLiteConnection(place, writes=writes)
        else:
            from askonce.db.postgres import PostgresConnection, libpq_parameters

            libpq_parameters(place)  # To refuse a faulty URL now.
            self._open = lambda writes: PostgresConnection(place, writes=writes)
        #: Added to the database's clock, so that tests can jump in time.
        self.clock_offset_ms = 0
        self._clock_guard = clock_guard
        self._local = threading.local()
        #: Each with the process that opened it, and its thread's share of `_local` while that thread lives.
        self._opened: dict[Connection, tuple[int, ref[_Held]]] = {}

    def connect(self, *, writes: bool) -> Connection:
        """A connection of the caller's own, which the caller closes."""
        return self._open(writes)

    def read(self, query: Callable[[Connection], R]) -> R:
        """Run `query` on this thread's read-only connection. Each statement sees the latest commit."""
        return self._run(query, writes=False)

    def autocommit(self, work: Callable[[Connection], R]) -> R:
        """Run `work` on the writing connection, without the wait for a separate COMMIT.

        On SQLite each statement commits by itself; on PostgreSQL, those that are sent together commit
        together. After a lost connection `work` runs again, though it may have committed, so it must be safe
        to repeat.
        """
        return self._run(work, writes=True)

    def transact(self, work: Callable[[Connection], R]) -> R:
        """Run `work` in one durable transaction. It may run twice, so it must only touch the database."""

        def in_transaction(connection: Connection) -> R:
            connection.begin()
            try:
                result = work(connection)
                connection.flush()  # Apart from COMMIT, so that a failure here is known to be rolled back.
            except BaseException:
                try:
                    connection.execute("ROLLBACK")
                except DatabaseError:
                    self._discard(writes=True)
                raise
            try:
                connection.execute("COMMIT")
            except DatabaseError as error:
                raise CommitUnknownError(str(error)) from error
            return result

        return self._run(in_transaction, writes=True)

    def transact_batch(
        self, commands: Sequence[C], apply: Callable[[Connection, Sequence[C]], Sequence[R | Exception]]
    ) -> Sequence[R | Exception]:
        """Apply the commands in one transaction or, if that is rolled back, in one each.

        A faulty command then fails alone, and one that deadlocks runs again. An unavailable database, or a
        COMMIT whose result is unknown, fails them all. If together they read too much, there are results
        for the first few only.
        """
        for _ in range(_DEADLOCK_TRIES):
            try:
                return self.transact(lambda connection: apply(connection, commands))
            except Exception as error:
                failure = error
            if not isinstance(failure, DeadlockError) or len(commands) > 1:
                break
        else:
            failure = UnavailableError(str(failure))
        if isinstance(failure, UnavailableError) or len(commands) == 1:
            return [failure] * len(commands)
        if isinstance(failure, TooMuchError):
            return self.transact_batch(commands[: len(commands) // 2], apply)
        return [self.transact_batch([command], apply)[0] for command in commands]

    def close(self) -> None:
        """Close every thread's connections. Stop those threads first."""
        self._local = threading.local()
        self._close_where(lambda held: True)

    def _run(self, work: Callable[[Connection], R], *, writes: bool) -> R:
        # A connection that sat idle through a database restart fails once; a new one settles whether
        # the database is really gone.
        with suppress(ConnectionLostError):
            return self._run_once(work, writes=writes)
        return self._run_once(work, writes=writes)

    def _run_once(self, work: Callable[[Connection], R], *, writes: bool) -> R:
        held = self._held()
        if (connection := held.get(writes)) is None:
            connection = held[writes] = self._open(writes)
            connection.clock_guard = self._clock_guard
            self._opened[connection] = os.getpid(), ref(held)
            self._close_where(lambda held: held is None)
        connection.clock_offset_ms = self.clock_offset_ms
        try:
            return work(connection)
        except UnavailableError as error:
            if not isinstance(error, ClockJumpError):
                self._discard(writes=writes)
            raise

    def _discard(self, *, writes: bool) -> None:
        if connection := self._held().pop(writes, None):
            self._opened.pop(connection, None)
            connection.close()

    def _held(self) -> _Held:
        try:
            return self._local.held  # type: ignore[no-any-return]
        except AttributeError:
            held = self._local.held = _Held()
            return held

    def _close_where(self, is_due: Callable[[_Held | None], bool]) -> None:
        """Left to the collector, a SQLite connection would stay open for any length of time."""
        for connection, (process, held) in self._opened.copy().items():
            if is_due(held()):
                self._opened.pop(connection, None)
                # A forked child shares its parent's sockets, and closing one would end the parent's session.
                if process == os.getpid():
                    connection.close()
