"""SQLite: one writer at a time, so `BEGIN IMMEDIATE` is every lock that a transaction needs."""

import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from pathlib import Path
from types import MappingProxyType

from askonce.db.connection import Columns, Connection, Later, Row
from askonce.db.errors import (
    DatabaseError,
    LockedError,
    UnavailableError,
    UniqueViolationError,
    UnsuitableError,
)

#: The log is copied into the database once it is this long. Each copy stops the writer for two syncs, and
#: random keys fill SQLite's default of 4 MB within a few hundred writes. Commits are durable either way.
LOG_BYTES = 32 * 1024 * 1024
_OLDEST_VERSION = (3, 37)  # For STRICT tables.
_LOCK_TIMEOUT_SECONDS = 10
_MAX_VALUES = 32_000  # SQLite binds at most 32,766 values to one statement.
_LISTEN_POLL_SECONDS = 0.025
_SIGNALS_KEPT = 4096  # Far more commits than can happen between two polls.
_OUT_OF_SERVICE = {
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_CORRUPT,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_NOMEM,
    sqlite3.SQLITE_NOTADB,
    sqlite3.SQLITE_PROTOCOL,
    sqlite3.SQLITE_READONLY,
}


class SQLiteConnection(Connection):
    engine = "sqlite"
    for_update = ""
    skip_locked = ""
    schema_words = MappingProxyType(
        {
            "key": "TEXT",
            "int": "INTEGER",
            "blob": "BLOB",
            "strict": "STRICT",
            "narrow": "STRICT, WITHOUT ROWID",
        }
    )

    def __init__(self, path: Path, *, writes: bool) -> None:
        require_recent_sqlite()
        try:
            _create_private(path)
            self.driver = sqlite3.connect(
                path,
                timeout=_LOCK_TIMEOUT_SECONDS,
                isolation_level=None,
                check_same_thread=False,  # Another thread closes it, once its own has stopped.
                cached_statements=1024,  # A batch statement has one form for each number of rows.
            )
        except (OSError, sqlite3.Error) as error:
            raise UnavailableError(f"Cannot open the SQLite database {path}: {error}") from error
        self._writes, self._has_signals = writes, False
        self._enter_wal_mode()
        self.execute("PRAGMA synchronous = FULL")
        # For this connection alone. The file may be an application's own, with larger pages.
        [(page_bytes,)] = self.execute("PRAGMA page_size")
        self.execute(f"PRAGMA wal_autocheckpoint = {LOG_BYTES // page_bytes}")
        self.execute("PRAGMA foreign_keys = ON")
        self.execute("PRAGMA temp_store = MEMORY")
        self.execute("PRAGMA cache_size = -65536" if writes else "PRAGMA query_only = ON")

    def _enter_wal_mode(self) -> None:
        # Two processes that switch a new file at once get SQLITE_BUSY without the usual wait.
        give_up_at = time.monotonic() + _LOCK_TIMEOUT_SECONDS
        while True:
            try:
                self.driver.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.Error as error:
                if _primary_code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > give_up_at:
                    raise _translate(error) from error
                time.sleep(0.01)

    def execute(self, sql: str, *values: object) -> list[Row]:
        try:
            return self._counted(self.driver.execute(sql, values).fetchall())
        except sqlite3.Error as error:
            raise _translate(error) from error

    def execute_batch(
        self, sql: str, columns: Columns, rows: Sequence[Sequence[object]], *values: object
    ) -> list[Row]:
        found: list[Row] = []
        step = _MAX_VALUES // len(columns.types)
        for start in range(0, len(rows), step):
            part = rows[start : start + step]
            found += self.execute(_with_batch(sql, columns, len(part)), *chain.from_iterable(part), *values)
        return found

    def flush(self) -> None:
        pass

    def lock(self, names: Iterable[str]) -> None:
        pass

    def notify(self, topics: Sequence[str]) -> None:
        # With one writer at a time, row order is commit order, so a table can stand in for NOTIFY.
        self.execute("CREATE TABLE IF NOT EXISTS signals (seq INTEGER PRIMARY KEY, topics TEXT NOT NULL)")
        [(seq,)] = self.execute("INSERT INTO signals (topics) VALUES (?) RETURNING seq", " ".join(topics))
        if seq % 256 == 0:
            self.execute("DELETE FROM signals WHERE seq < ?", seq - _SIGNALS_KEPT)

    def listen(self) -> Iterator[list[str]]:
        seen = max((seq for seq, _ in self._signals_after(0)), default=0)
        yield []
        while True:
            time.sleep(_LISTEN_POLL_SECONDS)
            signals = self._signals_after(seen)
            seen = signals[-1][0] if signals else seen
            yield [topic for _, topics in signals for topic in topics.split()]

    def _signals_after(self, seq: int) -> list[Row]:
        if not self._has_signals:
            self._has_signals = bool(self.execute("SELECT 1 FROM sqlite_schema WHERE name = 'signals'"))
        if not self._has_signals:
            return []
        return self.execute("SELECT seq, topics FROM signals WHERE seq > ? ORDER BY seq", seq)

    def begin(self, *, lasting: bool = False) -> None:
        self.execute("BEGIN" if lasting and not self._writes else "BEGIN IMMEDIATE")

    def close(self) -> None:
        self.driver.close()

    def _execute_script(self, script: str) -> None:
        # The driver's own `executescript` would commit first.
        statement = ""
        for line in script.splitlines(keepends=True):
            statement += line
            if sqlite3.complete_statement(statement):
                self.execute(statement)
                statement = ""
        self.execute(statement)

    def _send_for_clock(self) -> Later[int]:
        now_ms = time.time_ns() // 1_000_000
        return lambda: now_ms


def require_recent_sqlite() -> None:
    if sqlite3.sqlite_version_info < _OLDEST_VERSION:
        raise UnsuitableError(
            f"This Python has SQLite {sqlite3.sqlite_version}, and askonce needs 3.37 or later. Use a Python "
            "with a newer one, such as uv's, conda's or Docker's python image, or use PostgreSQL."
        )


def _create_private(path: Path) -> None:
    """Make a new database owner-only; SQLite gives its journal the same mode.

    An existing file is never opened here: closing any descriptor of it would drop this process's locks.
    """
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))


@lru_cache(maxsize=2048)
def _with_batch(sql: str, columns: Columns, count: int) -> str:
    row = f"({','.join('?' * len(columns.types))})"
    return f"WITH batch ({columns.names}) AS (VALUES {','.join([row] * count)}) {sql}"


def _primary_code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _translate(error: sqlite3.Error) -> DatabaseError:
    name = getattr(error, "sqlite_errorname", "")
    if _primary_code(error) == sqlite3.SQLITE_BUSY:
        return LockedError(f"SQLite: {error}")
    # A database that has been moved elsewhere is sealed with triggers.
    if _primary_code(error) in _OUT_OF_SERVICE or name == "SQLITE_CONSTRAINT_TRIGGER":
        return UnavailableError(f"SQLite: {error}")
    if name in ("SQLITE_CONSTRAINT_UNIQUE", "SQLITE_CONSTRAINT_PRIMARYKEY"):
        return UniqueViolationError(str(error))
    return DatabaseError(f"SQLite: {error}")
