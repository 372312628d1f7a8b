"""PostgreSQL: many writers, kept apart by advisory locks and row locks."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from hashlib import blake2b
from itertools import count
from types import MappingProxyType
from typing import Any

import msgspec

from askonce.db.connection import Columns, Connection, Later, Row
from askonce.db.errors import ConnectionLostError, DatabaseError, UnavailableError, UniqueViolationError
from askonce.extras import needs_extra

with needs_extra("postgres", "PostgreSQL"):
    import psycopg
    from psycopg.conninfo import conninfo_to_dict

    from askonce.db.pipeline import Pipeline

_CHANNEL = "askonce"
_TOPICS_PER_NOTIFY = 100  # A payload is under 8,000 bytes.
_LISTEN_IDLE_SECONDS = 0.5
_MOST_ROWS_FOR_ONE_PLAN = 50_000
_CONNECT_DEFAULTS = {
    "application_name": "askonce",
    "connect_timeout": 5,
    # A database that vanishes without closing its sockets must not hold the writer for minutes.
    "keepalives_idle": 10,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
}
# A frozen process loses its locks (5 s) before those who wait for them give up (10 s).
_SETTINGS = """
    SET idle_in_transaction_session_timeout = '5s';
    SET lock_timeout = '10s';
    SET default_transaction_isolation = 'read committed';
    SET jit = off;
"""
# Writers only look rows up by index. A plan made while a table was small would otherwise go on scanning it.
_WRITER_SETTINGS = """
    SET enable_seqscan = off;
    SET enable_bitmapscan = off;
    SET enable_hashjoin = off;
    SET enable_mergejoin = off;
    SET enable_material = off;
    SET plan_cache_mode = force_generic_plan;
    SELECT set_config(name, 'lz4', false) FROM pg_settings
        WHERE name = 'default_toast_compression' AND 'lz4' = ANY (enumvals);
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
"""
_READER_SETTINGS = "SET default_transaction_read_only = on;"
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
        {"key": 'TEXT COLLATE "C"', "int": "BIGINT", "blob": "BYTEA", "strict": _TABLE_OPTIONS}
    )

    def __init__(self, url: str, *, writes: bool) -> None:
        try:
            options = _CONNECT_DEFAULTS | conninfo_to_dict(url) | {"client_encoding": "utf8"}
        except psycopg.Error:
            # The driver's message quotes the URL, password included.
            raise ValueError("The PostgreSQL URL is malformed; percent-encode its password.") from None
        try:
            self.driver = psycopg.connect(autocommit=True, prepare_threshold=None, **options)  # type: ignore[arg-type]
        except psycopg.Error as error:
            raise UnavailableError(f"Cannot connect to PostgreSQL: {error}") from error
        # A writer's statements are a small, fixed set. A reader's vary, and are planned for their values.
        self._pipeline = Pipeline(self.driver, prepares=writes)
        self._rows_seen, self._replan_at = 0, 64
        self._execute_script(_SETTINGS + (_WRITER_SETTINGS if writes else _READER_SETTINGS))

    def execute(self, sql: str, *values: object) -> list[Row]:
        rows = self._send(sql, *values)
        self.flush()
        return rows

    def execute_batch(
        self, sql: str, columns: Columns, rows: Sequence[Sequence[object]], *values: object
    ) -> list[Row]:
        return self.send_batch(sql, columns, rows, *values)()

    def send_batch(
        self, sql: str, columns: Columns, rows: Sequence[Sequence[object]], *values: object
    ) -> Later[list[Row]]:
        if not rows:
            return list
        self._replan_if_grown(len(rows))
        return self._later(self._send(_with_batch(sql, columns), *_packed(columns, rows), *values))

    def flush(self) -> None:
        try:
            self._pipeline.flush()
        except psycopg.Error as error:
            raise self._translate(error) from None

    def _send(self, sql: str, *values: object) -> list[Row]:
        try:
            return self._pipeline.add(_numbered(sql), values)
        except psycopg.Error as error:
            raise self._translate(error) from None

    def _later(self, rows: list[Row]) -> Later[list[Row]]:
        def wait() -> list[Row]:
            self.flush()
            return rows

        return wait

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
        for start in range(0, len(topics), _TOPICS_PER_NOTIFY):
            self._send("SELECT pg_notify(?, ?)", _CHANNEL, " ".join(topics[start:][:_TOPICS_PER_NOTIFY]))

    def listen(self) -> Iterator[list[str]]:
        self.execute(f"LISTEN {_CHANNEL}")
        yield []
        while True:
            try:
                notices = list(self.driver.notifies(timeout=_LISTEN_IDLE_SECONDS, stop_after=1))
            except psycopg.Error as error:
                raise self._translate(error) from None
            yield [topic for notice in notices for topic in notice.payload.split()]

    def begin(self) -> None:
        self._send("BEGIN")

    def close(self) -> None:
        self.driver.close()

    def _execute_script(self, script: str) -> None:
        self.flush()
        try:
            self.driver.execute(script.encode(), prepare=False)
        except psycopg.Error as error:
            raise self._translate(error) from None

    def _send_for_clock(self) -> Later[int]:
        rows = self._later(self._send("SELECT floor(extract(epoch FROM clock_timestamp()) * 1000)::bigint"))
        return lambda: rows()[0][0]

    def _translate(self, error: psycopg.Error) -> DatabaseError:
        # Only the primary message: the detail lines quote rows, which hold users' data and secrets.
        message = f"PostgreSQL: {error.diag.message_primary or error}"
        if self.driver.closed:
            return ConnectionLostError(message)
        if isinstance(error, psycopg.errors.UniqueViolation):
            return UniqueViolationError(message)
        if isinstance(error, psycopg.errors.DeadlockDetected | psycopg.errors.ProgramLimitExceeded):
            return DatabaseError(message)  # A smaller batch can succeed at once.
        if isinstance(error, psycopg.OperationalError | psycopg.errors.ReadOnlySqlTransaction):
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
