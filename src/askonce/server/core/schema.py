"""Numbered migrations, applied under a lock at start-up. A released migration is never edited."""

from importlib.resources import files

from askonce.db import Connection
from askonce.server.core.settings import SetupError


def migrations() -> list[str]:
    """The scripts in order; the schema's version is how many of them have been applied."""
    scripts = sorted(files(__package__).joinpath("migrations").iterdir(), key=lambda script: script.name)
    return [script.read_text(encoding="utf-8") for script in scripts if script.name.endswith(".sql")]


def migrate(tx: Connection, up_to: int | None = None) -> None:
    """Bring the schema up to date or, for restoring an older backup, up to that version."""
    tx.lock(["schema"])
    tx.execute_script(
        "CREATE TABLE IF NOT EXISTS schema_migrations (version $int PRIMARY KEY, applied_at_ms $int NOT NULL)"
    )
    [(applied,)] = tx.execute("SELECT coalesce(max(version), 0) FROM schema_migrations")
    scripts = migrations()
    if applied > len(scripts):
        raise SetupError(
            f"The database is at schema version {applied}, and this askonce knows only {len(scripts)}. "
            "Upgrade askonce, or restore a backup from before the upgrade."
        )
    for version, script in enumerate(scripts[applied:up_to], start=applied + 1):
        tx.execute_script(script)
        tx.execute("INSERT INTO schema_migrations VALUES (?, ?)", version, tx.now_ms())
