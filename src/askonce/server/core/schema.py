"""Numbered migrations, applied under a lock at start-up. A released migration is never edited.

A server writes only to the schema that it knows. Otherwise it would save records without the fields that a
newer server has added, so a release that stores a new field has a migration, if only an empty one.
"""

import logging
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

from askonce.db import Connection, Later, UnavailableError
from askonce.server.core.settings import SetupError

_FOLDER = Path(__file__).with_name("migrations")

log = logging.getLogger(__name__)


class OutdatedError(UnavailableError):
    """A newer server has migrated the database. The message is safe to show."""


def migrations() -> list[str | Callable[[Connection], None]]:
    """SQL scripts, or functions where SQL will not do. The schema's version is how many have been applied."""
    return [
        path.read_text(encoding="utf-8")
        if path.suffix == ".sql"
        else import_module(f"{__package__}.migrations.{path.stem}").migrate
        for path in sorted(_FOLDER.glob("[0-9]*"))
    ]


def migrate(tx: Connection, up_to: int | None = None) -> None:
    """Bring the schema up to date or, for restoring an older backup, up to that version."""
    tx.lock(["schema"])
    tx.execute_script(
        "CREATE TABLE IF NOT EXISTS schema_migrations (version $int PRIMARY KEY, applied_at_ms $int NOT NULL)"
    )
    [(applied,)] = tx.execute("SELECT coalesce(max(version), 0) FROM schema_migrations")
    known = migrations()
    if applied > len(known):
        raise SetupError(
            f"The database is at schema version {applied}, and this askonce knows only {len(known)}. "
            "Upgrade askonce, or restore a backup from before the upgrade."
        )
    if applied and known[applied:up_to]:
        log.warning("Upgrading the database from schema version %d to %d", applied, up_to or len(known))
    if known[applied:up_to] and tx.engine == "postgresql":
        # Every write reads this table. So those under way end first, and later ones see the new version.
        tx.execute("LOCK TABLE schema_migrations")
    for version, migration in enumerate(known[applied:up_to], start=applied + 1):
        if isinstance(migration, str):
            tx.execute_script(migration)
        else:
            migration(tx)
        tx.execute("INSERT INTO schema_migrations VALUES (?, ?)", version, tx.now_ms())


def send_check(tx: Connection, known: int) -> Later[None]:
    """Calling the result raises `OutdatedError` if the schema has gone past the version `known`."""
    newer = tx.send("SELECT version FROM schema_migrations WHERE version > ?", known)

    def require_known() -> None:
        if rows := newer():
            raise OutdatedError(
                f"A newer askonce has upgraded the database to schema version {max(rows)[0]}. This server "
                f"knows only {known}, so it has stopped writing; upgrade it too."
            )

    return require_known
