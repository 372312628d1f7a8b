"""`askonce admin backup`, `restore` and `move`."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import count

import pytest

from askonce.db import Connection, Database
from askonce.db.postgres import PostgresConnection
from askonce.server.core import moved, schema
from askonce.server.embedded import EmbeddedServer
from tests.ops.support import admin, opened, succeeds
from tests.released import specimen
from tests.released.record import check
from tests.support.programs import eventually, free_port
from tests.support.server import data, http, new_source, refusal


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("specimen")
    return folder, specimen.make(folder, {})


@pytest.fixture
def record(filled):
    return filled[1]


@pytest.fixture
def old(filled, tmp_path):
    """A data folder of the test's own, with the specimen on SQLite."""
    return shutil.copytree(filled[0], tmp_path / "old")


@pytest.fixture
def backup(old, tmp_path):
    succeeds(admin("backup", tmp_path / "backup", ASKONCE_DATA=old))
    return tmp_path / "backup"


def fails(result, text):
    assert (result.exit_code, text in result.stderr) == (1, True), result.output


def tables_in(url):
    with closing(Database(url)) as database:
        return database.read(Connection.table_names)


@contextmanager
def writing(source):
    """Keep asking from several threads. Gives the ids acknowledged so far, and the statuses of refusals."""
    acknowledged, refused, done = [], set(), threading.Event()

    def keep_asking():
        for number in count():
            response = source.create(key=f"{threading.get_ident()}-{number}")
            if response.is_success:
                acknowledged.append(data(response)["id"])
            else:
                refused.add(response.status_code)
            if done.wait(0.005):
                return

    with ThreadPoolExecutor(3) as pool:
        writers = [pool.submit(keep_asking) for _ in range(3)]
        try:
            eventually(lambda: len(acknowledged) > 250)
            yield acknowledged, refused
        finally:
            done.set()
    for writer in writers:
        writer.result()


def ids_in(url, table="actions", column="id"):
    with closing(Database(url)) as database:
        return {found for (found,) in database.read(lambda db: db.execute(f"SELECT {column} FROM {table}"))}


def test_everything_survives_a_trip_through_postgresql_and_back(backup, record, postgres, tmp_path):
    there = {"ASKONCE_DATA": tmp_path / "there", "ASKONCE_DATABASE_URL": postgres.new_database()}
    succeeds(admin("restore", backup, **there))
    named = json.loads(succeeds(admin("backup", tmp_path, "--json", **there)).stdout)["file"]
    succeeds(admin("restore", named, ASKONCE_DATA=tmp_path / "back"))
    check(tmp_path / "back", {}, record)


def test_a_backup_made_while_serving_shows_one_moment(database_url, tmp_path):
    settings = {"ASKONCE_DATA": str(tmp_path / "data"), "ASKONCE_DATABASE_URL": database_url}
    with EmbeddedServer(tmp_path / "data", settings) as server, writing(new_source(server)) as (ids, refused):
        before = set(ids)
        succeeds(admin("backup", tmp_path / "backup", **settings))
    assert not refused
    succeeds(admin("restore", tmp_path / "backup", ASKONCE_DATA=tmp_path / "new"))
    restored = f"sqlite:///{tmp_path}/new/askonce.db"
    assert before <= ids_in(restored) == ids_in(restored, "events", "action_id")
    assert len(ids_in(restored, "idempotency_keys")) == len(ids_in(restored))


def test_a_backup_and_its_restored_key_are_private_and_leave_nothing_behind(backup, tmp_path):
    succeeds(admin("restore", backup, ASKONCE_DATA=tmp_path / "new"))
    assert {path.stat().st_mode & 0o777 for path in [backup, *(tmp_path / "new").iterdir()]} == {0o600}
    assert {path.name for path in tmp_path.iterdir()} == {"old", "backup", "new"}


def test_a_backup_without_the_key_needs_the_right_one(old, record, tmp_path):
    key, backup, new = (old / "secret.key").read_text().strip(), tmp_path / "backup", tmp_path / "new"
    succeeds(admin("backup", backup, "--without-key", ASKONCE_DATA=old))
    assert key.encode() not in backup.read_bytes()
    fails(admin("restore", backup, ASKONCE_DATA=new), "made without the secret key")
    fails(admin("restore", backup, ASKONCE_DATA=new, ASKONCE_SECRET_KEY="x" * 32), "not this backup's")
    succeeds(admin("restore", backup, ASKONCE_DATA=new, ASKONCE_SECRET_KEY=key))
    check(new, {"ASKONCE_SECRET_KEY": key}, record)


def test_a_backup_that_would_be_useless_or_harmful_is_refused(old, backup, tmp_path):
    saved = backup.read_bytes()
    fails(admin("backup", backup, ASKONCE_DATA=old), "never replaces")
    fails(admin("backup", tmp_path / "b", ASKONCE_DATA=tmp_path / "mistyped"), "There is no database")
    fails(admin("backup", tmp_path / "b", ASKONCE_DATA=old, ASKONCE_SECRET_KEY="x" * 32), "secret key is not")
    fails(admin("backup", tmp_path / "missing" / "b", ASKONCE_DATA=old), "There is no folder")
    fails(admin("backup", f"{tmp_path}/missing/", ASKONCE_DATA=old), "There is no folder")
    assert backup.read_bytes() == saved
    assert {path.name for path in tmp_path.iterdir()} == {"old", "backup"}


STOPPED_MIDWAY = """
import signal
from askonce.cli import main
from askonce.server.maintenance import copying
copying.Digest.add = lambda *_: signal.raise_signal(signal.SIGTERM)
main()
"""


def test_a_backup_that_is_stopped_leaves_nothing(old, tmp_path):
    command = [sys.executable, "-c", STOPPED_MIDWAY, "admin", "backup", tmp_path / "backup"]
    assert (
        subprocess.run(command, env=os.environ | {"ASKONCE_DATA": str(old)}).returncode
        == 128 + signal.SIGTERM
    )
    assert [path.name for path in tmp_path.iterdir()] == ["old"]


def test_restore_overwrites_nothing(old, backup):
    fails(admin("restore", backup, ASKONCE_DATA=old), "not empty")


@pytest.mark.parametrize(
    "damage",
    [
        lambda whole: whole.replace(b"Not on a Friday", b"Not on a Sunday"),
        lambda whole: whole[: len(whole) // 2],
        lambda whole: b"Something else",
    ],
    ids=["altered", "cut short", "no backup"],
)
def test_a_damaged_backup_restores_nothing(backup, damage, tmp_path):
    backup.write_bytes(damage(backup.read_bytes()))
    url = f"sqlite:///{tmp_path}/new.db"
    fails(admin("restore", backup, ASKONCE_DATA=tmp_path / "new", ASKONCE_DATABASE_URL=url), "damaged")
    assert tables_in(url) == []


def test_a_backup_from_a_later_version_asks_for_an_upgrade(backup, tmp_path):
    with closing(sqlite3.connect(backup, isolation_level=None)) as file:
        file.execute("INSERT INTO schema_migrations VALUES (999, 0)")
    fails(admin("restore", backup, ASKONCE_DATA=tmp_path / "new"), "upgrade it")


def test_a_backup_is_restored_at_its_own_version_and_then_migrated(
    backup, database_url, tmp_path, monkeypatch
):
    later = [*schema.migrations(), "CREATE TABLE later AS SELECT id FROM actions"]
    monkeypatch.setattr(schema, "migrations", lambda: later)
    succeeds(admin("restore", backup, ASKONCE_DATA=tmp_path / "new", ASKONCE_DATABASE_URL=database_url))
    with opened(tmp_path / "new", {"ASKONCE_DATABASE_URL": database_url}):
        assert ids_in(database_url, "later")


def test_a_move_takes_everything_and_shows_its_progress(old, record, postgres):
    url = postgres.new_database()
    result = succeeds(admin("move", url, ASKONCE_DATA=old))
    assert [line.split()[0] for line in result.stderr.splitlines() if "100%" in line] == [
        "Copying",
        "Verifying",
    ]
    check(old, {"ASKONCE_DATABASE_URL": url}, record)
    fails(admin("move", postgres.new_database(), ASKONCE_DATA=old), moved.NOTICE)
    fails(admin("backup", old, ASKONCE_DATA=old), "would be out of date")


def test_a_move_under_load_loses_no_acknowledged_write(prepare, postgres, tmp_path):
    url = postgres.new_database()
    with prepare(tmp_path) as server:
        with writing(source := server.live) as (acknowledged, refused):
            succeeds(admin("move", url, ASKONCE_DATA=tmp_path / "data"))
            eventually(lambda: refused)
        assert refused == {503}
        assert refusal(http().get(f"{server.url}/ready")) == (503, "UNAVAILABLE")
    assert ids_in(url) == set(acknowledged)
    with EmbeddedServer(tmp_path / "data", {"ASKONCE_DATABASE_URL": url}) as server:
        assert source.at(server.url).ask()["status"] == "open"


def test_a_move_that_fails_leaves_both_sides_as_they_were(old, record, postgres, monkeypatch):
    taken, empty = postgres.new_database(), postgres.new_database()
    with closing(Database(taken)) as database:
        database.transact(lambda tx: tx.execute("CREATE TABLE invoices (id int)"))
    fails(admin("move", taken, ASKONCE_DATA=old), "it has the table invoices")
    fails(admin("move", "sqlite:///other.db", ASKONCE_DATA=old), "must be PostgreSQL")
    unreachable = admin("move", f"postgresql://ask:s3cret@127.0.0.1:{free_port()}/ask", ASKONCE_DATA=old)
    fails(unreachable, "Cannot connect")
    assert "s3cret" not in unreachable.output

    insert = PostgresConnection.execute_batch
    monkeypatch.setattr(
        PostgresConnection,
        "execute_batch",
        lambda db, sql, columns, rows: insert(db, sql, columns, rows[1:] if " events " in sql else rows),
    )
    fails(admin("move", empty, ASKONCE_DATA=old), "The copy of events differs")

    assert (tables_in(taken), tables_in(empty)) == (["invoices"], [])
    check(old, {}, record)
