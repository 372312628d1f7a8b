"""Sealing a SQLite file whose contents have moved to PostgreSQL, where a later write would not reach."""

from collections.abc import Iterable

from askonce.db import Connection

NOTICE = "This database has moved to PostgreSQL. Set ASKONCE_DATABASE_URL to it, and restart the server."


def seal(tx: Connection, tables: Iterable[str]) -> None:
    """Triggers bind every process that has the file open, including those that are running now."""
    for table in tables:
        for verb in ("INSERT", "UPDATE", "DELETE"):
            tx.execute(
                f"CREATE TRIGGER moved_{table}_{verb.lower()} BEFORE {verb} ON {table}"
                f" BEGIN SELECT RAISE(ABORT, '{NOTICE}'); END"
            )


def is_sealed(db: Connection) -> bool:
    return db.engine == "sqlite" and bool(
        db.execute("SELECT 1 FROM sqlite_schema WHERE type = 'trigger' AND name GLOB 'moved_*'")
    )
