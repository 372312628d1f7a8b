import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import islice

import pytest

from askonce.db import Database, UnavailableError


@contextmanager
def listening(url):
    with closing(Database(url).connect(writes=False)) as listener:
        signals = listener.listen()
        assert next(signals) == []
        yield signals


def heard(signals, count):
    return list(islice((topic for topics in signals for topic in topics), count))


def notify(database, *topics):
    database.transact(lambda tx: tx.notify(topics))


@pytest.fixture
def direct(postgres):
    return postgres.new_database()


def test_listeners_hear_commits_only(database, database_url):
    def rolled_back(tx):
        tx.notify(["rolled-back"])
        tx.notify(["this-too"])
        tx.flush()
        raise ZeroDivisionError

    with listening(database_url) as signals:
        with pytest.raises(ZeroDivisionError):
            database.transact(rolled_back)
        notify(database, "one", "two")
        assert heard(signals, 2) == ["one", "two"]


def test_a_listener_hears_nothing_old_and_nothing_twice(database, database_url):
    notify(database, "old")
    many = [f"topic-{n:030}" for n in range(1000)]
    with listening(database_url) as signals:
        notify(database, *many)
        assert sorted(heard(signals, len(many))) == many
        notify(database, "last")
        assert heard(signals, 1) == ["last"]


def test_direct_and_pooled_connections_hear_each_other(direct, pgbouncer):
    urls = {"direct": direct, "pooled": pgbouncer.url(direct)}
    with listening(urls["direct"]) as one, listening(urls["pooled"]) as other:
        for name, url in urls.items():
            with closing(Database(url)) as database:
                notify(database, name)
            assert heard(one, 1) == heard(other, 1) == [name]


def test_a_commit_that_others_overtook_is_heard(direct, routed):
    with closing(Database(direct)) as database, closing(database.connect(writes=True)) as slow:
        notify(database, "first")
        with listening(routed(direct)) as signals:
            slow.begin()
            slow.notify(["slow"])
            slow.flush()
            notify(database, "quick")
            assert heard(signals, 1) == ["quick"]
            slow.execute("COMMIT")
            assert heard(signals, 1) == ["slow"]


def test_many_may_send_the_first_signal_at_once(direct, routed):
    topics = list("abcdefgh")
    with listening(routed(direct)) as signals, closing(Database(routed(direct))) as database:
        with ThreadPoolExecutor(len(topics)) as pool:
            list(pool.map(lambda topic: notify(database, topic), topics))
        assert sorted(heard(signals, len(topics))) == topics


def test_old_signals_are_deleted(direct):
    with closing(Database(direct)) as database:
        notify(database, "old")
        database.transact(lambda tx: tx.execute("UPDATE askonce_signals SET sent_at = '2020-01-01'"))
        for _ in range(256):
            notify(database, "new")
        kept = database.read(lambda db: db.execute("SELECT topics, count(*) FROM askonce_signals GROUP BY 1"))
    assert kept == [("new", 256)]


def test_a_pooled_listener_that_was_held_up_says_that_it_may_have_missed_some(pgbouncer, monkeypatch):
    with listening(pgbouncer.new_database()) as signals:
        monkeypatch.setattr(time, "monotonic", lambda now=time.monotonic: now() + 60)
        with pytest.raises(UnavailableError, match="missed"):
            next(signals)
