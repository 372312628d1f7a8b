import asyncio
import threading

import pytest

from askonce.db import (
    BatchWriter,
    Columns,
    CommitUnknownError,
    Database,
    OverloadedError,
    UnavailableError,
    UniqueViolationError,
)
from tests.support.postgres import Postgres

NOTE = Columns(id=str, size=int, body=bytes)
SCHEMA = "CREATE TABLE notes (id $key PRIMARY KEY, size $int, body $blob) $strict; -- a comment; no more"


def with_notes(url):
    database = Database(url)
    database.transact(lambda tx: tx.execute_script(SCHEMA))
    return database


def insert(tx, notes):
    tx.execute_batch("INSERT INTO notes SELECT * FROM batch", NOTE, notes)
    return ["stored"] * len(notes)


def stored(database):
    return database.read(lambda db: db.execute("SELECT * FROM notes ORDER BY id"))


@pytest.fixture
def database(database_url):
    database = with_notes(database_url)
    yield database
    database.close()


def test_a_batch_keeps_every_value(database):
    notes = [("a'?\\\"é😀", 2**63 - 1, b"\x00\xff"), ("b", None, None), ("c", -1, b"")]
    database.transact(lambda tx: insert(tx, notes))
    assert stored(database) == notes


def test_a_batch_may_hold_more_values_than_one_statement(database):
    notes = [(f"{n:05}", n, b"") for n in range(20_000)]
    database.transact(lambda tx: insert(tx, notes))
    assert stored(database) == notes


def test_a_faulty_command_fails_alone(database):
    first, faulty, last = database.transact_batch([("a", 1, b""), ("a", 2, b""), ("b", 3, b"")], insert)
    assert (first, type(faulty), last) == ("stored", UniqueViolationError, "stored")
    assert stored(database) == [("a", 1, b""), ("b", 3, b"")]


def test_statements_sent_together_run_in_order_and_a_failure_undoes_them_all(database):
    def send(tx, *ids):
        large = [(id, 1, bytes(3_000_000)) for id in ids]  # More than a socket's buffer holds.
        return tx.send_batch("INSERT INTO notes SELECT * FROM batch RETURNING id, body", NOTE, large)

    def twice(tx):
        first, second = send(tx, "a"), send(tx, "b")
        return [row[0] for row in second() + first()]

    with pytest.raises(UniqueViolationError):
        database.transact(lambda tx: (send(tx, "a"), send(tx, "a"), send(tx, "b")))
    assert stored(database) == []
    assert database.transact(twice) == ["b", "a"]


def test_listeners_hear_commits_only(database):
    listener = database.connect(writes=False)
    signals = listener.listen()
    assert next(signals) == []
    with pytest.raises(ZeroDivisionError):
        database.transact(lambda tx: (tx.notify(["rolled-back"]), 1 / 0))
    database.transact(lambda tx: tx.notify(["one", "two"]))
    assert next(topics for topics in signals if topics) == ["one", "two"]
    listener.close()


def test_a_restart_is_ridden_out_and_a_lost_commit_is_not_run_again():
    with Postgres() as postgres:
        database = with_notes(postgres.new_database())
        postgres.stop()
        postgres.start()
        assert database.transact_batch([("a", 1, b"")], insert) == ["stored"]

        runs = []

        def stop_before_commit(tx, notes):
            runs.append(insert(tx, [(note, 1, b"") for note in notes]))
            postgres.stop()
            return ["stored"] * len(notes)

        results = database.transact_batch(["b", "c"], stop_before_commit)
        assert [type(result) for result in results] == [CommitUnknownError] * 2
        assert len(runs) == 1
        with pytest.raises(UnavailableError):
            stored(database)


@pytest.mark.parametrize("url", ["mysql://host/db", "sqlite://", "sqlite:///:memory:", "notes.db"])
def test_an_unusable_url_is_refused_with_the_right_forms(url):
    with pytest.raises(ValueError, match="sqlite:///path"):
        Database(url)


def test_the_writer_batches_what_queued_while_it_was_busy_and_refuses_more_than_its_limit():
    batches, busy, go_on = [], threading.Event(), threading.Event()

    def apply(commands):
        batches.append(commands)
        busy.set()
        go_on.wait()
        return [ValueError(n) if n == 2 else n * 10 for n in commands]

    async def main():
        writer = BatchWriter(apply, max_queued=3)
        futures = [writer.submit(0)]
        busy.wait()
        futures += [writer.submit(n) for n in (1, 2, 3)]
        with pytest.raises(OverloadedError):
            writer.submit(4)
        go_on.set()
        results = await asyncio.gather(*futures, return_exceptions=True)
        assert writer.call(5) == 50
        writer.close()
        return results

    assert repr(asyncio.run(main())) == "[0, 10, ValueError(2), 30]"
    assert batches == [[0], [1, 2, 3], [5]]
