"""Every database in `databases/` must open, whole, on both engines."""

import json

import pytest

from askonce.server.store import schema
from tests.ops import specimen
from tests.ops.support import admin, succeeds

BACKUPS = sorted(specimen.KEPT.glob("*.backup"))
every_backup = pytest.mark.parametrize("backup", BACKUPS, ids=lambda backup: backup.stem)


def record_of(backup):
    return json.loads(backup.with_suffix(".json").read_text())


@every_backup
def test_its_migrations_have_not_been_edited(backup):
    then = record_of(backup)["migrations"]
    assert specimen.migration_hashes()[: len(then)] == then, (
        "Add a new migration instead. If this version is not released, run: python -m tests.ops.specimen"
    )


@every_backup
def test_it_opens_whole(backup, database_url, tmp_path):
    """It is restored at its own schema version, so the server's start is the real upgrade."""
    succeeds(admin("restore", backup, ASKONCE_DATA=tmp_path, ASKONCE_DATABASE_URL=database_url))
    specimen.check(tmp_path, {"ASKONCE_DATABASE_URL": database_url}, record_of(backup))


def test_a_backup_is_restored_at_its_own_version_and_then_migrated(database_url, tmp_path, monkeypatch):
    later = [*schema.migrations(), "CREATE TABLE later AS SELECT id FROM actions"]
    monkeypatch.setattr(schema, "migrations", lambda: later)
    succeeds(admin("restore", BACKUPS[-1], ASKONCE_DATA=tmp_path, ASKONCE_DATABASE_URL=database_url))
    with specimen.opened(tmp_path, {"ASKONCE_DATABASE_URL": database_url}) as server:
        assert server.service.database.read(lambda db: db.execute("SELECT id FROM later"))
