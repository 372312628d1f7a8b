import asyncio
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from askonce.db import Database, UnavailableError
from askonce.idempotency import InProgressError, StoreUnavailableError, idempotent
from askonce.idempotency.leases import Read, Reserve
from askonce.idempotency.stores import open_store
from askonce.idempotency.stores.contract import StoreContract
from tests.layer.rig import SHARED_STORES
from tests.support.programs import eventually
from tests.support.redis import Redis


@pytest.fixture(params=["memory", *SHARED_STORES])
def store(request, stores):
    with closing(open_store(stores[request.param])) as opened:
        yield opened


class TestContract(StoreContract):
    pass


def counting(store, **options):
    runs = []

    @idempotent(store=store, key="key", name=uuid.uuid4().hex, **options)
    def run(key: str) -> int:
        runs.append(key)
        return len(runs)

    return run, runs


def lose_replies(store, count):
    """The store applies the next commands, and its answers never arrive."""
    apply, left = store.apply, iter(range(count))

    def lossy(commands):
        replies = apply(commands)
        if isinstance(commands[0], Reserve) and next(left, None) is not None:
            raise ConnectionResetError
        return replies

    store.apply = lossy


def test_a_reservation_whose_reply_was_lost_recognises_its_own_token(store, monkeypatch):
    monkeypatch.setattr("askonce.idempotency.ledger._QUICK_FAILURE_SECONDS", 600)
    run, runs = counting(store)
    lose_replies(store, 1)
    assert (run("k"), run("k"), runs) == (1, 1, ["k"])


def test_a_reservation_that_was_never_confirmed_is_released(store, monkeypatch):
    monkeypatch.setattr("askonce.idempotency.ledger._QUICK_FAILURE_SECONDS", 600)
    key = uuid.uuid4().hex
    run, runs = counting(store, lease=1)
    lose_replies(store, 2)
    with pytest.raises(StoreUnavailableError):
        run(key)
    assert runs == []
    eventually(lambda: [record.state for record, _ in store.scan() if record.key == key] == ["released"])
    assert run(key) == 1


def test_a_lease_holds_if_the_event_loop_blocks_before_it_hears_of_its_reservation(stores):
    once = idempotent(
        store=stores["redis"], key="key", name=uuid.uuid4().hex, lease=1, rerun_if_abandoned=True
    )
    duplicate = once(lambda key: "duplicate")

    @once
    async def first(key):
        return "first"

    async def main():
        await first("connects")
        task = asyncio.create_task(first("k"))
        await asyncio.sleep(0)
        time.sleep(2)  # noqa: ASYNC251
        with pytest.raises(InProgressError):
            duplicate("k")
        return await task

    assert asyncio.run(main()) == "first"


def test_a_key_is_new_again_once_it_has_expired(store):
    run, _ = counting(store, ttl=0.1)
    run("k")
    eventually(lambda: run("k") == 2)


def test_expired_records_are_purged_without_being_asked(database_url, monkeypatch):
    monkeypatch.setattr("askonce.idempotency.keeper._PURGE_EVERY_SECONDS", 0.05)
    run, _ = counting(database_url, ttl=0.1, lease=1)
    run("old")
    with closing(open_store(database_url)) as store:
        eventually(lambda: run("new") and "old" not in {record.key for record, _ in store.scan()})


def test_many_processes_may_create_the_table_at_once(database_url):
    together = threading.Barrier(6)

    def first_use(_):
        with closing(open_store(database_url)) as store:
            together.wait()
            return store.apply([Read("x")])[0].record

    with ThreadPoolExecutor(6) as threads:
        assert list(threads.map(first_use, range(6))) == [None] * 6


def test_a_table_of_a_later_format_is_left_alone(database_url):
    with closing(open_store(database_url)) as store, closing(Database(database_url)) as database:
        store.apply([])
        database.transact(lambda connection: connection.execute("UPDATE askonce_keys_format SET version = 2"))
    with closing(open_store(database_url)) as store, pytest.raises(UnavailableError, match="upgrade askonce"):
        store.apply([])


def test_a_sqlite_file_that_cannot_be_opened_runs_nothing(tmp_path, caplog):
    run, runs = counting(f"sqlite:///{tmp_path}/missing/keys.db")
    with pytest.raises(StoreUnavailableError):
        run("k")
    assert runs == []
    assert "missing/keys.db" in caplog.text


def test_redis_may_forget_its_scripts_and_drop_its_connections(caplog):
    with Redis("--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru") as redis:

        @idempotent(store=redis.url, key="key")
        async def stamp(key: str) -> uuid.UUID:
            return uuid.uuid4()

        first = asyncio.run(stamp("k"))
        for command in (["SCRIPT FLUSH"], ["CLIENT KILL", "TYPE", "normal"]):
            redis.command(*command)
            assert asyncio.run(stamp("k")) == first
    assert "noeviction" in caplog.text


@pytest.mark.parametrize(
    "url", ["", "keys.db", "mysql://user:secret@host/db", "sqlite://", "sqlite:///:memory:"]
)
def test_a_bad_url_is_refused_without_being_quoted(url):
    with pytest.raises(ValueError, match="URL") as refusal:
        open_store(url)
    assert "secret" not in str(refusal.value)
