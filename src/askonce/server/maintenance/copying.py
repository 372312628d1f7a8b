"""Copying every row from one database into an empty one, of either engine, and proving that it arrived."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from hashlib import blake2b

import msgspec

from askonce.db import Connection, Database, Row
from askonce.db.sqlite import SQLiteConnection
from askonce.server.core import schema
from askonce.server.core.settings import SetupError
from askonce.server.maintenance import catalog
from askonce.server.maintenance.catalog import Table

#: Told what is being done, how many rows of it are done, and how many there are.
Progress = Callable[[str, int, int], None]

_STEP = 200  # A row can be a megabyte.
_encode = msgspec.msgpack.Encoder().encode


class Digest:
    """A count and a hash of rows that does not depend on their order, or on the engine."""

    def __init__(self) -> None:
        self.rows = self._sum = 0

    def add(self, rows: Sequence[Row]) -> None:
        self.rows += len(rows)
        self._sum += sum(int.from_bytes(blake2b(_encode(row), digest_size=16).digest()) for row in rows)

    def __str__(self) -> str:
        return f"{self.rows}:{self._sum:x}"


@contextmanager
def transaction(database: Database, *, writes: bool) -> Iterator[Connection]:
    """A transaction that may last long. A reading one sees a single moment, and holds nobody up."""
    with closing(database.connect(writes=writes)) as db:
        db.begin(lasting=True)
        yield db
        db.execute("COMMIT")


def copy(source: Connection, target: Connection, progress: Progress) -> dict[str, Digest]:
    """Give `target` the schema version and the rows of `source`, and read them back. The caller commits."""
    version = require_known_version(source)
    target.lock(["schema"])  # A server that starts meanwhile must not set the target up too.
    require_empty(target)
    schema.migrate(target, up_to=version)
    tables = catalog.tables(version)
    for table in reversed(tables):
        target.execute(f"DELETE FROM {table.name}")  # What the migrations put there.

    total = sum(source.execute(f"SELECT count(*) FROM {table.name}")[0][0] for table in tables)

    def insert(table: Table, rows: Sequence[Row]) -> None:
        sql = f"INSERT INTO {table.name} ({table.columns.names}) SELECT * FROM batch"
        target.execute_batch(sql, table.columns, rows)

    sent = _read(source, tables, lambda done: progress("Copying", done, total), insert)
    arrived = _read(target, tables, lambda done: progress("Verifying", done, total))
    if differing := [name for name in sent if str(sent[name]) != str(arrived[name])]:
        raise SetupError(f"The copy of {', '.join(differing)} differs from the original, so it was not kept.")
    if target.engine == "postgresql":
        target.execute(f"ANALYZE {', '.join(sent)}")
    return sent


def require_known_version(db: Connection) -> int:
    version, known = catalog.version_of(db), len(schema.migrations())
    if not version:
        raise SetupError("This database holds nothing of askonce's. Check ASKONCE_DATABASE_URL.")
    if version > known:
        raise SetupError(
            f"The data is at schema version {version}, and this askonce knows only {known}; upgrade it."
        )
    return version


def require_empty(db: Connection) -> None:
    if found := db.table_names():
        raise SetupError(
            f"The target database is not empty: it has the table {found[0]}. Nothing was changed. "
            "Use a new database that no server has been started on."
        )


def _read(
    db: Connection,
    tables: Sequence[Table],
    report: Callable[[int], None],
    take: Callable[[Table, Sequence[Row]], None] = lambda *_: None,
) -> dict[str, Digest]:
    digests = {table.name: Digest() for table in tables}
    for table in tables:
        for rows in _rows_of(db, table):
            take(table, rows)
            digests[table.name].add(rows)
            report(sum(digest.rows for digest in digests.values()))
    return digests


def _rows_of(db: Connection, table: Table) -> Iterator[list[Row]]:
    select = f"SELECT {table.columns.names} FROM {table.name}"
    if isinstance(db, SQLiteConnection):
        cursor = db.driver.execute(select)
        yield from iter(lambda: cursor.fetchmany(_STEP), [])
    else:
        db.execute(f"DECLARE all_{table.name} NO SCROLL CURSOR FOR {select}")
        yield from iter(lambda: db.execute(f"FETCH {_STEP} FROM all_{table.name}"), [])
        db.execute(f"CLOSE all_{table.name}")
