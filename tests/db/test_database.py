import asyncio
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from askonce.db import (
    BatchWriter,
    CommitUnknownError,
    Database,
    OverloadedError,
    UnavailableError,
    UniqueViolationError,
)
from tests.db.notes import NOTE, insert, stored, with_notes
from tests.support.pgbouncer import PgBouncer
from tests.support.postgres import Postgres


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


def test_a_lone_statement_commits_by_itself_and_its_failure_spoils_nothing(database):
    database.autocommit(lambda db: insert(db, [("a", 1, b"")]))
    with pytest.raises(UniqueViolationError):
        database.autocommit(lambda db: insert(db, [("a", 2, b"")]))
    database.autocommit(lambda db: insert(db, [("b", 3, b"")]))
    assert stored(database) == [("a", 1, b""), ("b", 3, b"")]


def test_a_reader_cannot_write(database):
    with pytest.raises(UnavailableError, match=r"read-?only"):
        database.read(lambda db: insert(db, [("a", 1, b"")]))
    assert stored(database) == []


def test_a_lasting_read_sees_one_moment(database):
    with closing(database.connect(writes=False)) as db:
        db.begin(lasting=True)
        assert db.execute("SELECT * FROM notes") == []
        database.transact(lambda tx: insert(tx, [("a", 1, b"")]))
        assert db.execute("SELECT * FROM notes") == []
        db.execute("COMMIT")
        assert db.execute("SELECT id FROM notes") == [("a",)]


def test_a_pooler_that_restarts_is_ridden_out_and_a_commit_that_it_loses_is_not_run_again(postgres):
    with PgBouncer(postgres) as pooler:
        database = with_notes(pooler.new_database())
        pooler.stop()
        pooler.start()
        assert database.transact_batch([("a", 1, b"")], insert) == ["stored"]
        with pytest.raises(CommitUnknownError):
            database.transact(lambda tx: (insert(tx, [("b", 1, b"")]), pooler.stop()))
        with pytest.raises(UnavailableError):
            stored(database)
        pooler.start()
        assert stored(database) == [("a", 1, b"")]
        database.close()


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


def test_a_lone_command_that_deadlocks_runs_again(postgres):
    database, runs = Database(postgres.new_database()), []
    both_hold_one = threading.Barrier(2)

    def lock_both(tx, commands):
        runs.append(commands)
        first, second = commands[0]
        tx.execute("SET LOCAL deadlock_timeout = '20ms'")
        tx.lock([first])
        tx.flush()
        if runs.count(commands) == 1:
            both_hold_one.wait(30)
        tx.lock([second])
        return ["done"]

    with closing(database), ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda names: database.transact_batch([names], lock_both), ["ab", "ba"]))
    assert results == [["done"], ["done"]]
    assert len(runs) > 2


def test_callers_that_come_straight_back_share_one_batch():
    batches, has_begun = [], threading.Event()

    def apply(commands):
        batches.append(len(commands))
        has_begun.set()
        time.sleep(0.002)
        return commands

    async def keep_calling(writer):
        for number in range(30):
            answer = writer.submit(number)
            has_begun.wait()  # So the first caller starts out in a batch of its own.
            assert await answer == number

    async def main():
        writer = BatchWriter(apply)
        await asyncio.gather(*(keep_calling(writer) for _ in range(8)))
        writer.close()

    asyncio.run(main())
    assert statistics.median(batches) == 8


def test_a_blocked_event_loop_does_not_stop_the_writer():
    go_on = threading.Event()

    def apply(commands):
        go_on.wait()
        return commands

    async def main():
        writer = BatchWriter(apply)
        futures = [writer.submit(n) for n in range(5)]
        go_on.set()
        assert [writer.call(n) for n in (5, 6)] == [5, 6]
        assert await asyncio.gather(*futures) == [0, 1, 2, 3, 4]
        writer.close()

    asyncio.run(main())


@pytest.mark.parametrize("waiting", [lambda writer: writer.call(0), BatchWriter.close], ids=["call", "close"])
def test_the_writer_does_not_wait_for_a_loop_that_waits_for_it(waiting, monkeypatch):
    monkeypatch.setattr("askonce.db.writer._LONGEST_PAUSE_SECONDS", 60)

    async def main():
        writer = BatchWriter(lambda commands: commands, max_batch=2)
        futures = [writer.submit(n) for n in range(9)]
        thread = threading.Thread(target=waiting, args=[writer])
        thread.start()
        thread.join(10)  # Which blocks the loop.
        assert not thread.is_alive()
        assert await asyncio.gather(*futures) == list(range(9))
        writer.close()

    asyncio.run(main())
