"""SQLite and PostgreSQL. The table can live in the application's own database.

A batch is a few set-based statements and one commit. Replays and duplicates are answered by a read outside
any transaction, so they take no lock and wait for no disk.

In transactional mode a handler holds its key's row until it commits. Every statement that could meet such
a row skips locked rows, so one slow handler never holds up other keys.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from string import Template

import msgspec

from askonce.db import Columns, Connection, Database, DatabaseError, Row, UnavailableError, UnsuitableError
from askonce.db.sqlite import require_recent_sqlite
from askonce.idempotency.rules.records import Read, Record, Reserve, State, StoreCommand, StoreReply, Update
from askonce.idempotency.stores.base import Store

_Statement = tuple[str, Columns, list[Row], Row]  # The arguments of `execute_batch`.

FORMAT = 1
_PAGE = 1000
_LARGE_BYTES = 16 * 1024

# `purge_after_ms` is never later than `expires_at_ms`, and is not moved by renewing or finishing. Indexing
# it instead spares those updates an index write.
_SCHEMA = """
CREATE TABLE IF NOT EXISTS askonce_keys (
    id $key PRIMARY KEY,
    owner TEXT NOT NULL,
    state TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    key TEXT NOT NULL,
    operation TEXT NOT NULL,
    attempt $int NOT NULL,
    rerun $int NOT NULL,
    transactional $int NOT NULL,
    started_at_ms $int NOT NULL,
    lease_until_ms $int NOT NULL,
    expires_at_ms $int NOT NULL,
    purge_after_ms $int NOT NULL,
    result $blob
) $strict;
CREATE INDEX IF NOT EXISTS askonce_keys_by_purge_time ON askonce_keys (purge_after_ms);
"""
# Room on each page lets a row be finished in place, with no index write. Compressing a large response takes
# PostgreSQL several times longer than storing it.
_POSTGRES_TUNING = "ALTER TABLE askonce_keys SET (fillfactor = 40), ALTER result SET STORAGE EXTERNAL"
_NOW = {
    "sqlite": "(SELECT CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER))",
    "postgresql": "(SELECT floor(extract(epoch FROM clock_timestamp()) * 1000)::bigint)",
}
_FIELDS = ", ".join(Record.__struct_fields__[:-1])

_LOAD = f"SELECT $now, {_FIELDS}, result FROM batch CROSS JOIN askonce_keys WHERE id = wanted"
_SCAN = f"""
    SELECT $now, {_FIELDS}, CASE WHEN state <> 'done' THEN result END FROM askonce_keys
    WHERE id > ? ORDER BY id LIMIT {_PAGE}
"""

_RESERVING = Columns(
    id=str, owner=str, fingerprint=str, key=str, operation=str, attempt=int, rerun=int, transactional=int,
    lease_ms=int, keep_ms=int, ttl_ms=int,
)  # fmt: skip
_REPLACING = Columns(**_RESERVING.types, old_owner=str, old_state=str, old_lease_until_ms=int)
_RESERVED = """
    b.id, b.owner, 'running', b.fingerprint, b.key, b.operation, b.attempt, b.rerun, b.transactional,
    $now, $now + b.lease_ms, $now + b.keep_ms, $now + b.ttl_ms
"""
# ON CONFLICT alone would wait for a handler that holds the row. The order keeps two writers from deadlock.
_INSERT = f"""
    INSERT INTO askonce_keys ({_FIELDS}, purge_after_ms)
    SELECT {_RESERVED} FROM batch AS b WHERE NOT EXISTS (SELECT 1 FROM askonce_keys AS k WHERE k.id = b.id)
    ORDER BY b.id ON CONFLICT DO NOTHING RETURNING owner, $now
"""
_UNLOCKED = "(SELECT k.id FROM askonce_keys AS k WHERE k.id = b.id $skip_locked)"
_REPLACE = f"""
    UPDATE askonce_keys SET ({_FIELDS}, purge_after_ms, result) = ({_RESERVED}, NULL) FROM batch AS b
    WHERE askonce_keys.id = {_UNLOCKED}
        AND askonce_keys.owner = b.old_owner AND state = b.old_state AND lease_until_ms = b.old_lease_until_ms
    RETURNING askonce_keys.owner, $now
"""
_UPDATING = Columns(
    id=str, owner=str, was=str, state=str, key=str, operation=str, lease_ms=int, keep_ms=int, rerun=int,
    result=bytes,
)  # fmt: skip
_UPDATE = """
    UPDATE askonce_keys
    SET state = b.state, key = b.key, operation = b.operation, rerun = askonce_keys.rerun * b.rerun,
        result = b.result, lease_until_ms = $now + b.lease_ms, expires_at_ms = $now + b.keep_ms
    FROM batch AS b WHERE askonce_keys.id = {} AND askonce_keys.owner = b.owner AND askonce_keys.state = b.was
    RETURNING askonce_keys.owner, $now
"""
_UPDATE_WAITING, _UPDATE_UNLOCKED = _UPDATE.format("b.id"), _UPDATE.format(_UNLOCKED)
_RELEASE = _UPDATE_WAITING.replace("SET ", "SET purge_after_ms = $now + b.keep_ms, ")
# In the order in which a batch runs them.
_COLUMNS = {
    _INSERT: _RESERVING,
    _REPLACE: _REPLACING,
    _UPDATE_WAITING: _UPDATING,
    _UPDATE_UNLOCKED: _UPDATING,
    _RELEASE: _UPDATING,
}
_EXPIRED = "SELECT id FROM askonce_keys WHERE purge_after_ms <= $now AND expires_at_ms <= $now"
_PURGE = f"DELETE FROM askonce_keys WHERE id IN ({_EXPIRED} LIMIT {_PAGE} $skip_locked) RETURNING 1"


class SQLStore(Store):
    supports_transactions = True

    def __init__(self, url: str) -> None:
        self._database = Database(url)
        self.sqlite_path = self._database.sqlite_path
        self._prepared = self._keys_recur = False

    def apply(self, commands: Sequence[StoreCommand]) -> list[StoreReply | Exception]:
        self._prepare()
        # Reading first spares a replay the write, and costs a new key a round trip, so follow the traffic.
        # SQLite always reads first: there a read is cheap, and a write waits for the one lock.
        read_first = self._keys_recur or self.sqlite_path is not None
        wanted = (Reserve, Read) if read_first else Read
        known = self._load([c.id for c in commands if isinstance(c, wanted)])
        writes = [c for c in commands if not isinstance(c, Read) and _may_apply(c, known.get(c.id))]
        written = dict(zip(map(id, writes), self._write(writes), strict=True))
        # Whoever lost a race, or met a locked row, needs the record as it is now.
        known |= self._load([command.id for command in writes if written[id(command)] is None])
        if found := [c.id in known for c in commands if isinstance(c, Reserve)]:
            self._keys_recur = all(found)
        return [written.get(id(c)) or known.get(c.id) or StoreReply(False, 0) for c in commands]

    def check(self) -> None:
        if self.sqlite_path is None:
            self._database.connect(writes=False).close()
        else:
            require_recent_sqlite()  # Importing an application should make no file.

    def before_fork(self) -> None:
        # A child does not inherit file locks, but its SQLite would believe that it had. Once the parent had
        # left and deleted the log, the child would go on committing to a file that nobody else can see.
        if self.sqlite_path is not None:
            self.close()

    def exists(self) -> bool:
        return (self.sqlite_path is None or self.sqlite_path.exists()) and bool(self._format())

    def scan(self) -> Iterator[tuple[Record, int]]:
        self._prepare()
        after = ""
        while rows := self._execute(_SCAN, after):
            yield from ((_record(row), row[0]) for row in rows)
            after = rows[-1][1]

    def purge(self) -> bool:
        self._prepare()
        # Looking first leaves SQLite's write lock alone when there is nothing to do.
        return bool(self._execute(_EXPIRED + " LIMIT 1")) and len(self._execute(_PURGE)) == _PAGE

    def close(self) -> None:
        self._database.close()

    def _execute(self, sql: str, *values: object) -> list[Row]:
        return self._database.autocommit(lambda c: c.execute(_spell(sql, type(c)), *values))

    def _load(self, ids: Sequence[str]) -> dict[str, StoreReply]:
        if not ids:
            return {}
        rows = self._database.autocommit(lambda c: c.execute_wanted(_spell(_LOAD, type(c)), set(ids)))
        return {row[1]: StoreReply(False, row[0], _record(row)) for row in rows}

    def _write(self, commands: Sequence[Reserve | Update]) -> Sequence[StoreReply | Exception | None]:
        if not commands:
            return []
        statements = _statements(commands)
        # PostgreSQL runs what is sent together as one transaction, in one round trip.
        if self.sqlite_path is None or len(statements) == 1:
            try:
                return self._database.autocommit(lambda c: _write(c, commands, statements))
            except UnavailableError:
                raise
            except DatabaseError:
                pass  # Nothing was written. Find the command that is at fault.
        return self._database.transact_batch(commands, lambda c, some: _write(c, some, _statements(some)))

    def _prepare(self) -> None:
        if self._prepared:
            return
        version = self._format() or self._database.transact(_create_tables)
        if version != FORMAT:
            raise UnsuitableError(f"askonce_keys has format {version}, not {FORMAT}: upgrade askonce.")
        self._prepared = True

    def _format(self) -> int | None:
        try:
            found = self._execute("SELECT version FROM askonce_keys_format")
        except UnavailableError:
            raise
        except DatabaseError:
            return None
        return found[0][0] if found else None


def _create_tables(connection: Connection) -> int:
    connection.lock(["askonce_keys_format"])
    connection.execute("CREATE TABLE IF NOT EXISTS askonce_keys_format (version INTEGER PRIMARY KEY)")
    if found := connection.execute("SELECT version FROM askonce_keys_format"):
        return int(found[0][0])
    connection.execute_script(_SCHEMA)
    if connection.engine == "postgresql":
        connection.execute(_POSTGRES_TUNING)
    connection.execute("INSERT INTO askonce_keys_format VALUES (?)", FORMAT)
    return FORMAT


def _may_apply(command: Reserve | Update, found: StoreReply | None) -> bool:
    if isinstance(command, Update) or found is None or found.record is None:
        return True
    return found.record.version == command.replacing


def _ids_to_lock(commands: Sequence[Reserve | Update]) -> list[str]:
    """Without a lock, another process could reserve one of these and its handler take the row, all between
    an INSERT's look at the table and its write."""
    return [command.id for command in commands if isinstance(command, Reserve) and command.transactional]


def _write(
    connection: Connection, commands: Sequence[Reserve | Update], statements: Sequence[_Statement]
) -> list[StoreReply | None]:
    connection.lock(_ids_to_lock(commands))
    sent = [
        (columns is _UPDATING, connection.send_batch(_spell(sql, type(connection)), columns, rows, *values))
        for sql, columns, rows, values in statements
    ]
    applied = {
        (is_update, owner): StoreReply(True, now_ms) for is_update, rows in sent for owner, now_ms in rows()
    }
    return [applied.get((isinstance(command, Update), command.owner)) for command in commands]


def _statements(commands: Sequence[Reserve | Update]) -> list[_Statement]:
    rows: dict[str, list[Row]] = {sql: [] for sql in _COLUMNS}
    large: list[_Statement] = []
    for c in commands:
        if isinstance(c, Reserve):
            rows[_REPLACE if c.replacing else _INSERT].append((
                c.id, c.owner, c.fingerprint, c.key, c.operation, c.attempt, int(c.rerun),
                int(c.transactional), c.lease_ms, c.keep_ms, min(c.ttl_ms, c.keep_ms), *(c.replacing or ()),
            ))  # fmt: skip
            continue
        sql = (_RELEASE if c.state is State.RELEASED else _UPDATE_WAITING) if c.may_wait else _UPDATE_UNLOCKED
        change = str(c.state), c.key, c.operation, c.lease_ms, c.keep_ms, int(c.rerun)
        row = c.id, c.owner, str(c.was), *change
        if c.result is None or len(c.result) < _LARGE_BYTES:
            rows[sql].append((*row, c.result))
        else:  # A batch reaches PostgreSQL as JSON, which is several times slower than a value of its own.
            large.append((sql.replace("b.result", "?"), _UPDATING, [(*row, None)], (c.result,)))
    return [*[(sql, columns, rows[sql], ()) for sql, columns in _COLUMNS.items() if rows[sql]], *large]


def _record(row: Row) -> Record:
    return msgspec.convert(row[1:], Record, strict=False)


@cache
def _spell(sql: str, dialect: type[Connection]) -> str:
    return Template(sql).substitute(now=_NOW[dialect.engine], skip_locked=dialect.skip_locked)
