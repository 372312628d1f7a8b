"""Sharing a database with an application: neither sees the other's settings."""

import sqlite3
from contextlib import closing

import psycopg
import pytest

from askonce.db import Database, DatabaseError, UnavailableError
from askonce.db.sqlite import LOG_BYTES
from tests.db.notes import insert, stored, with_notes
from tests.support.pgbouncer import PgBouncer, session_state

UNHELPFUL = {
    "default_transaction_isolation": "serializable",
    "synchronous_commit": "off",
    "lock_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
    "statement_timeout": "2s",
    "enable_indexscan": "off",
    "enable_indexonlyscan": "off",
    "enable_nestloop": "off",
}
OURS = {
    "transaction_isolation": "read committed",
    "synchronous_commit": "on",
    "lock_timeout": "10s",
    "idle_in_transaction_session_timeout": "5s",
    "statement_timeout": "0",
    "transaction_read_only": "off",
}


@pytest.fixture(scope="module")
def one_session(postgres):
    with PgBouncer(postgres, sessions=1) as pooler:
        yield pooler


def application(url):
    return psycopg.connect(url, autocommit=True, prepare_threshold=None)


def set_default(url, name, value):
    with application(url) as app:
        app.execute(f"ALTER DATABASE {app.info.dbname} SET {name} = '{value}'")


def settings(db, names=OURS):
    return {name: db.execute("SELECT current_setting(?)", name)[0][0] for name in names}


def assert_guarantees_hold(database):
    assert database.transact(settings) == database.autocommit(settings) == OURS
    reading = OURS | {"transaction_read_only": "on"}
    del reading["synchronous_commit"], reading["statement_timeout"]
    assert database.read(lambda db: settings(db, reading)) == reading
    join = "EXPLAIN SELECT * FROM notes AS a JOIN notes AS b ON b.id = a.size::text WHERE a.id = 'a'"
    plan = str(database.transact(lambda tx: tx.execute(join)))
    assert (plan.count("Index Scan using"), plan.count("Nested Loop")) == (2, 1), plan


@pytest.mark.parametrize("encoding", ["UTF8", "SQL_ASCII"])
def test_nothing_is_left_on_a_poolers_session(one_session, postgres, encoding):
    def fail_alone():
        with pytest.raises(DatabaseError, match="syntax"):
            database.autocommit(lambda db: db.execute("no SQL"))

    url = one_session.url(postgres.new_database(f"ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0"))
    with application(url) as app:
        app.execute("SET lock_timeout = '42s'; PREPARE theirs AS SELECT 1; EXECUTE theirs")
        before = session_state(app)
        with closing(with_notes(url)) as database, closing(database.connect(writes=True)) as lasting:
            signals = lasting.listen()
            for use in (
                lambda: database.transact(lambda tx: insert(tx, [(str(n), n, b"") for n in range(200)])),
                lambda: database.transact(lambda tx: (tx.lock(["name"]), tx.notify(["topic"]), tx.now_ms())),
                lambda: database.transact_batch([("1", 1, b"")], insert),
                lambda: database.autocommit(lambda db: insert(db, [("a", 1, b"")])),
                fail_alone,
                lambda: stored(database),
                lambda: (lasting.begin(lasting=True), lasting.execute("COMMIT")),
                lambda: (next(signals), next(signals)),
            ):
                use()
                assert session_state(app) == before


def test_a_second_process_shares_the_session(one_session):
    url = one_session.new_database()
    with closing(with_notes(url)) as one, closing(Database(url)) as other:
        for database, id in zip([one, other, one, other], "abcd", strict=True):
            assert database.transact_batch([(id, 1, b"")], insert) == ["stored"]
        assert len(stored(other)) == 4


def test_what_an_application_left_in_the_session_changes_nothing(one_session):
    url = one_session.new_database()
    with application(url) as app, closing(with_notes(url)) as database:
        app.execute("CREATE SCHEMA tenant; CREATE TABLE tenant.notes (LIKE notes)")
        theirs = {"search_path": "tenant", "role": "pg_monitor", "default_transaction_read_only": "on"}
        for name, value in (UNHELPFUL | theirs).items():
            app.execute(f"SET {name} = '{value}'")
        before = session_state(app)
        assert_guarantees_hold(database)
        database.transact(lambda tx: insert(tx, [("a", 1, b"")]))
        assert database.read(lambda db: db.execute("SELECT id FROM public.notes")) == [("a",)]
        assert session_state(app) == before


def test_a_databases_own_defaults_change_nothing(postgres, routed):
    url = postgres.new_database()
    for name, value in UNHELPFUL.items():
        set_default(url, name, value)
    with closing(with_notes(routed(url))) as database:
        assert_guarantees_hold(database)


def test_a_stricter_commit_and_an_operators_read_only_switch_are_obeyed(postgres, routed):
    url = postgres.new_database()
    with_notes(url).close()
    set_default(url, "synchronous_commit", "remote_apply")
    set_default(url, "default_transaction_read_only", "on")
    with closing(Database(routed(url))) as database:
        assert database.transact(settings)["synchronous_commit"] == "remote_apply"
        with pytest.raises(UnavailableError, match="read-only"):
            database.transact(lambda tx: insert(tx, [("a", 1, b"")]))
        assert stored(database) == []


def test_a_frozen_writer_loses_its_lock_to_one_that_waits(pgbouncer):
    with closing(with_notes(pgbouncer.new_database())) as database:
        frozen = database.connect(writes=True)
        frozen.begin()
        frozen.lock(["name"])
        insert(frozen, [("frozen", 1, b"")])
        database.transact(lambda tx: (tx.lock(["name"]), insert(tx, [("waited", 1, b"")])))
        with pytest.raises(UnavailableError):
            frozen.execute("COMMIT")
        assert stored(database) == [("waited", 1, b"")]


def test_a_lasting_transaction_has_no_time_limit_and_the_next_one_has(postgres, routed):
    with closing(Database(routed(postgres.new_database())).connect(writes=True)) as db:
        db.begin(lasting=True)
        assert settings(db) == OURS | {"idle_in_transaction_session_timeout": "0"}
        db.execute("COMMIT")
        assert settings(db) == OURS


def test_a_direct_writer_keeps_its_plans(postgres):
    with closing(with_notes(postgres.new_database())) as database:
        database.transact(lambda tx: insert(tx, [("a", 1, b"")]))
        prepared = database.transact(lambda tx: tx.execute("SELECT statement FROM pg_prepared_statements"))
    assert "INSERT INTO notes" in str(prepared)


@pytest.mark.parametrize("page_bytes", [1024, 65536])
def test_sqlites_log_is_as_long_whatever_pages_the_application_chose(tmp_path, page_bytes):
    pages = "PRAGMA wal_autocheckpoint"
    with closing(sqlite3.connect(tmp_path / "app.db")) as own:
        own.executescript(f"PRAGMA page_size = {page_bytes}; CREATE TABLE posts (text)")
        before = own.execute(pages).fetchall()
        with closing(Database(f"sqlite:///{tmp_path}/app.db")) as database:
            assert database.transact(lambda tx: tx.execute(pages)) == [(LOG_BYTES // page_bytes,)]
            assert own.execute(pages).fetchall() == before
