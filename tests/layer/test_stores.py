import asyncio
import threading
import time
import traceback
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest
from starlette.applications import Starlette
from starlette.testclient import TestClient

from askonce.db import Database, UnavailableError
from askonce.idempotency import (
    IdempotencyMiddleware,
    InProgressError,
    KeyReusedError,
    SetupError,
    StoreUnavailableError,
    WSGIIdempotencyMiddleware,
    by_header,
    idempotent,
)
from askonce.idempotency.rules.records import Read, Reserve, Update, concealed
from askonce.idempotency.stores import open_store
from askonce.idempotency.stores.contract import StoreContract
from askonce.idempotency.stores.settling import Filter, find
from tests.layer.rig import SHARED_STORES
from tests.support.programs import eventually, free_port
from tests.support.redis import Redis, RedisCluster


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
    monkeypatch.setattr("askonce.idempotency.runs.store_client._QUICK_FAILURE_SECONDS", 600)
    run, runs = counting(store)
    lose_replies(store, 1)
    assert (run("k"), run("k"), runs) == (1, 1, ["k"])


def test_a_reservation_that_was_never_confirmed_is_released(store, monkeypatch):
    monkeypatch.setattr("askonce.idempotency.runs.store_client._QUICK_FAILURE_SECONDS", 600)
    key = uuid.uuid4().hex
    run, runs = counting(store, lease=1)
    lose_replies(store, 2)
    with pytest.raises(StoreUnavailableError):
        run(key)
    assert runs == []
    eventually(lambda: [seen.state for seen in find(store, Filter(key=key))] == ["released"])
    assert run(key) == 1


def test_a_lease_holds_if_the_event_loop_blocks_before_it_hears_of_its_reservation(stores):
    once = idempotent(
        store=stores["redis"], key="key", name=uuid.uuid4().hex, lease=1, rerun_if_abandoned=True, wait=0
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


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize("refusals", [0, 2], ids=["at once", "sent again later"])
def test_a_store_is_never_given_a_finished_runs_key_or_result(size, refusals):
    store, endings = open_store("memory://"), []

    def apply(commands, apply=store.apply):
        ours = [command for command in commands if isinstance(command, Update)]
        endings.extend(ours)
        if ours and len(endings) <= refusals:
            raise ConnectionError
        return apply(commands)

    store.apply = apply
    issue = idempotent(store=store, key="key", name="issue")(lambda key: "the-token" * size)
    assert issue("the-key") == issue("the-key") == "the-token" * size
    assert (len(endings), "the-" in repr(endings)) == (refusals + 1, False)


def test_an_error_report_with_local_variables_does_not_show_the_secret():
    issue = idempotent(store="memory://", key="key", name="issue", secret="the-secret")(lambda key, n: n)
    issue("k", 1)
    with pytest.raises(KeyReusedError) as refused:
        issue("k", 2)
    frames = traceback.StackSummary.extract(traceback.walk_tb(refused.tb), capture_locals=True)
    assert "the-secret" not in str([frame.locals for frame in frames[1:]])


def test_a_key_is_new_again_once_it_has_expired(store):
    run, _ = counting(store, ttl=0.1)
    run("k")
    eventually(lambda: run("k") == 2)


def test_expired_records_are_purged_without_being_asked(database_url, monkeypatch):
    monkeypatch.setattr("askonce.idempotency.runs.housekeeper._PURGE_EVERY_SECONDS", 0.05)
    run, _ = counting(database_url, ttl=0.1, lease=1)
    run("old")
    with closing(open_store(database_url)) as store:
        eventually(
            lambda: run("new") and concealed("old", "")[0] not in {record.key for record, _ in store.scan()}
        )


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


def test_redis_may_forget_its_scripts_and_drop_its_connections():
    with Redis() as redis:

        @idempotent(store=redis.url, key="key")
        async def stamp(key: str) -> uuid.UUID:
            return uuid.uuid4()

        first = asyncio.run(stamp("k"))
        for command in (["SCRIPT FLUSH"], ["CLIENT KILL", "TYPE", "normal"]):
            redis.command(*command)
            assert asyncio.run(stamp("k")) == first


def test_a_redis_that_may_evict_is_refused_unless_its_url_says_so():
    with Redis("--maxmemory", "100mb", "--maxmemory-policy", "volatile-lru") as redis:
        run, runs = counting(redis.url)
        with pytest.raises(StoreUnavailableError, match=r"volatile-lru.*allow_eviction=true"):
            run("k")
        with pytest.raises(SetupError, match="noeviction"):
            WSGIIdempotencyMiddleware(None, store=redis.url, scope=by_header("x-user"))
        with pytest.raises(SetupError, match="noeviction"), TestClient(asgi_app(redis.url)):
            pass
        assert runs == []
        assert counting(redis.url + "/0?allow_eviction=true&decode_responses=true")[0]("k") == 1


def test_a_redis_that_forgets_in_a_crash_is_refused_unless_its_url_says_so():
    with Redis("--appendonly", "no") as redis:
        with pytest.raises(StoreUnavailableError, match=r"appendonly.*allow_no_aof=true"):
            counting(redis.url)[0]("k")
        assert counting(redis.url + "?allow_no_aof=true")[0]("k") == 1


def asgi_app(store):
    return IdempotencyMiddleware(Starlette(), store=store, scope=by_header("x-user"))


def test_a_store_that_is_away_does_not_stop_the_start():
    with TestClient(asgi_app(f"redis://127.0.0.1:{free_port()}")) as client:
        assert client.get("/").status_code == 404


def test_a_database_that_cannot_hold_all_text_is_refused_at_the_start(postgres):
    url = postgres.new_database()
    with closing(psycopg.connect(url, autocommit=True)) as connection:
        connection.execute("CREATE DATABASE latin ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")
    with pytest.raises(SetupError, match="LATIN1"), TestClient(asgi_app(url.rpartition("/")[0] + "/latin")):
        pass


def restricted(node, *rules):
    node.command("ACL", "SETUSER", "app", "on", ">secret", "~*", "+@all", "-@dangerous", *rules)
    return node.url.replace("//", "//app:secret@")


@pytest.fixture(params=["one node", "a cluster", "a cluster that looks like one node"])
def guarded_redis(request):
    """The URL of a user who may not ask the server what it is."""
    if request.param == "a cluster":
        with RedisCluster() as cluster:
            yield [restricted(node) for node in cluster.nodes][0]  # noqa: RUF015 (each needs the user)
    elif request.param == "one node":
        with Redis() as node:
            yield restricted(node)
    else:
        with Redis("--cluster-enabled", "yes", "--cluster-port", str(free_port())) as node:
            node.command("CLUSTER ADDSLOTSRANGE", 0, 16383)
            eventually(lambda: node.command("CLUSTER INFO")["cluster_state"] == "ok")
            yield restricted(node, "-cluster")


def test_a_guarded_redis_keeps_every_result_under_load(guarded_redis):
    @idempotent(store=guarded_redis, key="key")
    async def stamp(key: int) -> uuid.UUID:
        return uuid.uuid4()

    async def many():
        return await asyncio.gather(*map(stamp, range(200)))

    assert asyncio.run(many()) == asyncio.run(many())


@pytest.mark.parametrize(
    "url", ["", "keys.db", "mysql://user:secret@host/db", "sqlite://", "sqlite:///:memory:"]
)
def test_a_bad_url_is_refused_without_being_quoted(url):
    with pytest.raises(ValueError, match="URL") as refusal:
        open_store(url)
    assert "secret" not in str(refusal.value)
