"""The server's tables, found by running its migrations on a scratch database. No list has to be kept."""

from contextlib import closing
from dataclasses import dataclass
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path
from tempfile import TemporaryDirectory

from askonce.db import Columns, Connection
from askonce.db.sqlite import SQLiteConnection
from askonce.server.core import schema

_TYPES = {"TEXT": str, "INTEGER": int, "BLOB": bytes}


@dataclass(frozen=True)
class Table:
    name: str
    columns: Columns
    primary_key: tuple[str, ...]


@cache
def tables(version: int | None = None) -> tuple[Table, ...]:
    """The tables at a schema version, by default the latest, each after those that it refers to."""
    with (
        TemporaryDirectory() as folder,
        closing(SQLiteConnection(Path(folder, "db"), writes=True)) as scratch,
    ):
        scratch.begin()
        schema.migrate(scratch, up_to=version)
        sql = 'SELECT "table" FROM pragma_foreign_key_list(?)'
        referred_to = {
            name: {other for (other,) in scratch.execute(sql, name)} - {name}
            for name in scratch.table_names()
        }
        return tuple(_describe(scratch, name) for name in TopologicalSorter(referred_to).static_order())


def version_of(db: Connection) -> int:
    """How many migrations have been applied; 0 for a database that askonce has never used."""
    if "schema_migrations" not in db.table_names():
        return 0
    return int(db.execute("SELECT coalesce(max(version), 0) FROM schema_migrations")[0][0])


def _describe(scratch: Connection, name: str) -> Table:
    columns = scratch.execute("SELECT name, type, pk FROM pragma_table_info(?)", name)
    in_key = sorted((place, column) for column, _, place in columns if place)
    types = Columns(**{column: _TYPES[kind] for column, kind, _ in columns})
    return Table(name, types, tuple(column for _, column in in_key))
