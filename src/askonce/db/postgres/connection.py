"""A connection to PostgreSQL, direct or through a pooler.

Behind a pooler, each transaction may run in another session, which other programs use before and after. So
every transaction makes its own settings and leaves nothing behind, and a lone statement gets a transaction
around it, in the same round trip.

A session that is provably this connection's own keeps its settings and its prepared statements instead,
which spares PostgreSQL planning each statement again, and can LISTEN.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from hashlib import blake2b
from itertools import count
from types import MappingProxyType
from typing import Any

import msgspec
import psycopg

from askonce.db.connection import Columns, Connection, Later, Row
from askonce.db.errors import (
    ConnectionLostError,
    DatabaseError,
    DeadlockError,
    LockedError,
    UnavailableError,
    UniqueViolationError,
    UnsuitableError,
)
from askonce.db.postgres import signals
from askonce.db.postgres.pipeline import Pipeline
from askonce.db.postgres.settings import LASTING, READER, WRITER, libpq_parameters, setting
from askonce.db.urls import PostgresAddress

_MOST_ROWS_FOR_ONE_PLAN = 50_000
# SQL_ASCII converts nothing, so UTF-8 comes back as it went in.
_ENCODINGS = ("UTF8", "SQL_ASCII")
_PROBE = """
    SELECT pg_backend_pid(), current_database()::text, current_setting('server_encoding'),
        EXISTS (SELECT FROM pg_settings WHERE name = 'default_toast_compression' AND 'lz4' = ANY (enumvals)),
        current_setting('transaction_timeout', true) IS NOT NULL
"""
_BEGIN_WRITING = b"BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE"
_BEGIN_READING = b"BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY"
_BEGIN_SNAPSHOT = b"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
# A standby refuses READ WRITE as a feature that it lacks.
_OUT_OF_SERVICE = (
    psycopg.OperationalError,
    psycopg.errors.ReadOnlySqlTransaction,
    psycopg.errors.FeatureNotSupported,
)
# By default a row is compressed from 2 KB on, which takes longer than the rest of writing it.
_TABLE_OPTIONS = "WITH (toast_tuple_target = 8160)"
_UNPACK = {
    str: "r->>{0}",
    int: "(r->>{0})::bigint",
    bytes: "substring(blobs FROM (r->{0}->>0)::int FOR (r->{0}->>1)::int)",
}


class PostgresConnection(Connection):
    engine = "postgresql"
    for_update = "FOR UPDATE"
    skip_locked = "FOR UPDATE SKIP LOCKED"
    schema_words = MappingProxyType(
        {"key": 'TEXT COLLATE "C"', "int": "BIGINT", "blob": "BYTEA", "strict": _TABLE_OPTIONS, "narrow": ""}
    )

    def __init__(self, address: PostgresAddress, *, writes: bool) -> None:
        parameters: dict[str, Any] = libpq_parameters(address)
        try:
            self.driver = psycopg.connect(autocommit=True, prepare_threshold=None, **parameters)
        except psycopg.Error as error:
            raise UnavailableError(f"Cannot connect to PostgreSQL: {error}") from error
        self._pipeline = Pipeline(self.driver)
        self._signals = signals.Sender()
        self._writes, self._from_url = writes, (address.search_path, address.application_name)
        self._rows_seen, self._replan_at = 0, 64
        self._commits_at_flush = False
        #: The statement that starts each transaction behind a pooler; None once the session is our own.
        self._local_settings: bytes | None = setting(WRITER if writes else READER, is_local=True)
        try:
            self._settle_in()
        except BaseException:
            self.close()
            raise

    def _settle_in(self) -> None:
        [(process_id, name, encoding, has_lz4, has_transaction_timeout)] = self.execute(_PROBE)
        if encoding not in _ENCODINGS:
            raise UnsuitableError(
                f"The PostgreSQL database {name} has the encoding {encoding}, which cannot hold all text. "
                "Use one made with CREATE DATABASE … ENCODING 'UTF8' LOCALE 'C' TEMPLATE template0, "
                "and copy any data into it with pg_dump."
            )
        settings = dict(WRITER if self._writes else READER)
        if has_lz4:
            settings["default_toast_compression"] = "'lz4'"
        if has_transaction_timeout:
            settings["transaction_timeout"] = "'0'"
        # A pooler greets its client before it has picked a session, so it has to make a process id up.
        if process_id != self.driver.info.backend_pid:
            self._local_settings = setting(settings, is_local=True)
            return
        self._local_settings = None
        self._pipeline.add(setting(settings, is_local=False), self._from_url)
        self.flush()
        # A writer's statements are a small, fixed set. A reader's vary, and are planned for their values.
        self._pipeline.prepares = self._writes

    def execute(self, sql: str, *values: object) -> list[Row]:
        rows = self._send(sql, *values)
        self.flush()
        return self._counted(rows)

    def send(self, sql: str, *values: object) -> Later[list[Row]]:
        rows = self._send(sql, *values)

        def wait() -> list[Row]:
            self.flush()
            return self._counted(rows)

        return wait

    def execute_batch(
        self, sql: str, columns: Columns, rows: Sequence[Sequence[object]], *values: object
    ) -> list[Row]:
        return self.send_batch(sql, columns, rows, *values)()

    def send_batch(
        self, sql: str, columns: Columns, rows: Sequence[Sequence[object]], *values: object
    ) -> Later[list[Row]]:
        if not rows:
            return list
        if self._pipeline.prepares:
            self._replan_if_grown(len(rows))
        return self.send(_with_batch(sql, columns), *_packed(columns, rows), *values)

    def flush(self) -> None:
        commits, self._commits_at_flush = self._commits_at_flush, False
        try:
            if commits:
                self._pipeline.add(b"COMMIT")
            self._pipeline.flush()
        except psycopg.Error as error:
            if commits:
                with suppress(psycopg.Error):  # Only a lost connection fails here, and that rolls back too.
                    self._pipeline.add(b"ROLLBACK")
                    self._pipeline.flush()
            raise self._translate(error) from None

    def _send(self, sql: str, *values: object) -> list[Row]:
        try:
            if self._local_settings and self._pipeline.is_idle:
                self._begin()
                self._commits_at_flush = True
            return self._pipeline.add(_numbered(sql), values)
        except psycopg.Error as error:
            raise self._translate(error) from None

    def _replan_if_grown(self, rows: int) -> None:
        """A plan made for an empty table may read all of an index. Plan again as the traffic doubles."""
        self._rows_seen += rows
        if self._rows_seen >= self._replan_at:
            self._replan_at = self._rows_seen + min(self._rows_seen, _MOST_ROWS_FOR_ONE_PLAN)
            self._send("DISCARD PLANS")

    def lock(self, names: Iterable[str]) -> None:
        if ids := sorted({_lock_id(name) for name in names}):
            self._send(
                "SELECT count(pg_advisory_xact_lock(id)) FROM unnest(?::bigint[]) AS id",
                "{" + ",".join(map(str, ids)) + "}",
            )

    def notify(self, topics: Sequence[str]) -> None:
        self._signals.send(self, topics)

    def listen(self) -> Iterator[list[str]]:
        try:
            yield from signals.polled(self) if self._local_settings else signals.notified(self, self.driver)
        except psycopg.Error as error:
            raise self._translate(error) from None

    def begin(self, *, lasting: bool = False) -> None:
        self.flush()
        try:
            self._begin(_BEGIN_SNAPSHOT if lasting and not self._writes else None)
            if lasting:
                self._pipeline.add(setting(LASTING, is_local=True))
        except psycopg.Error as error:
            raise self._translate(error) from None

    def _begin(self, statement: bytes | None = None) -> None:
        if not self._local_settings:
            self._pipeline.add(statement or b"BEGIN")
            return
        self._pipeline.add(statement or (_BEGIN_WRITING if self._writes else _BEGIN_READING))
        self._pipeline.add(self._local_settings, self._from_url)

    def close(self) -> None:
        self.driver.close()

    def _execute_script(self, script: str) -> None:
        self.flush()
        try:
            self.driver.execute(script.encode(), prepare=False)
        except psycopg.Error as error:
            raise self._translate(error) from None

    def _send_for_clock(self) -> Later[int]:
        rows = self.send("SELECT floor(extract(epoch FROM clock_timestamp()) * 1000)::bigint")
        return lambda: rows()[0][0]

    def _translate(self, error: psycopg.Error) -> DatabaseError:
        # Only the primary message: the detail lines quote rows, which hold users' data and secrets.
        message = f"PostgreSQL: {error.diag.message_primary or error}"
        if self.driver.closed:
            return ConnectionLostError(message)
        if isinstance(error, psycopg.errors.UniqueViolation):
            return UniqueViolationError(message)
        if isinstance(error, psycopg.errors.DeadlockDetected):
            return DeadlockError(message)
        if isinstance(error, psycopg.errors.LockNotAvailable):
            return LockedError(message)
        if isinstance(error, psycopg.errors.ProgramLimitExceeded):
            return DatabaseError(message)  # A smaller batch can succeed at once.
        if isinstance(error, _OUT_OF_SERVICE):
            return UnavailableError(message)
        return DatabaseError(message)


@lru_cache(maxsize=512)
def _numbered(sql: str) -> bytes:
    numbers = count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql).encode()


@lru_cache(maxsize=512)
def _with_batch(sql: str, columns: Columns) -> str:
    fields = ", ".join(_UNPACK[kind].format(index) for index, kind in enumerate(columns.types.values()))
    # The filter is always true. It makes the planner expect one row, and so start from the batch even
    # while the table that it joins is nearly empty.
    rows = (
        "jsonb_array_elements(?::jsonb) AS r, (SELECT ?::bytea AS blobs) AS b WHERE jsonb_typeof(r) = 'array'"
    )
    return f"WITH batch ({columns.names}) AS (SELECT {fields} FROM {rows}) {sql}"


def _packed(columns: Columns, rows: Sequence[Sequence[object]]) -> tuple[str, bytearray]:
    """The rows as JSON, which costs far less Python time than an array for each column.

    Their bytes go beside it, end to end, and the JSON says where: base64 would cost more than storing them.
    """
    blobs = bytearray()
    if places := [index for index, kind in enumerate(columns.types.values()) if kind is bytes]:
        located: list[list[Any]] = [list(row) for row in rows]
        for row in located:
            for index in places:
                if (blob := row[index]) is not None:
                    row[index] = (len(blobs) + 1, len(blob))
                    blobs += blob
        rows = located
    return msgspec.json.encode(rows).decode(), blobs


def _lock_id(name: str) -> int:
    return int.from_bytes(blake2b(name.encode(), digest_size=8).digest(), signed=True)
