import asyncio
import os
import sqlite3
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum

import psycopg
import pytest
import sqlalchemy
from celery import Celery
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, SecretStr

from askonce.idempotency import (
    IdempotencyError,
    InProgressError,
    KeyInvalidError,
    KeyReusedError,
    NotReplayableError,
    OutcomeUnknownError,
    RefusedError,
    ReplayedFailureError,
    ScopeRequiredError,
    StoreUnavailableError,
    TransactionError,
    close_stores,
    current,
    idempotent,
)
from askonce.idempotency.stores import Update, open_store
from tests.layer.rig import SHARED_STORES
from tests.support.programs import eventually


class Currency(Enum):
    EUR = "eur"


@dataclass
class Receipt:
    id: uuid.UUID
    amount: Decimal
    currency: Currency
    at: datetime
    lines: tuple[bytes, ...]


class Model(BaseModel):
    model_config = ConfigDict(strict=True)
    order_id: int = Field(alias="orderId")
    at: datetime
    tags: set[str]


NOW = datetime(2030, 1, 2, 3, 4, 5, 678901, UTC)
MODEL = Model(orderId=1, at=NOW, tags={"a", "b"})


@pytest.fixture(params=["sync", "async"])
def protect(request):
    """Decorates a plain function as it is or as a coroutine, and gives back something plain to call."""

    def decorate(function, store="memory://", key="key", **options):
        once = idempotent(store=store, key=key, name=uuid.uuid4().hex, **options)
        if request.param == "sync":
            return once(function)

        async def coroutine(*args, **kwargs):
            return function(*args, **kwargs)

        coroutine.__wrapped__ = function
        protected = once(coroutine)
        return lambda *args, **kwargs: asyncio.run(protected(*args, **kwargs))

    return decorate


@pytest.mark.parametrize("store", ["memory", *SHARED_STORES])
def test_the_life_of_a_key(protect, store, stores):
    runs, holding, go = [], threading.Event(), threading.Event()

    def charge(key, tenant="t", amount=5, then=None) -> list[int]:
        runs.append(key)
        if then:
            then()
        return [len(runs), current().number]

    def fail(error=ValueError):
        raise error("declined")

    charge = protect(charge, stores[store], scope="tenant", ignore=["then"], release_on=ValueError, wait=0)
    with pytest.raises(ValueError, match="declined"):
        charge("a", then=fail)
    assert charge("a") == charge(amount=5, key="a") == [2, 2]
    assert charge("a", "other tenant") == [3, 1]
    with pytest.raises(KeyReusedError):
        charge("a", amount=6)

    with pytest.raises(ValueError, match="declined"):
        charge("b", then=lambda: (current().irreversible(), fail()))
    with pytest.raises(ReplayedFailureError, match="ValueError: declined"):
        charge("b")

    with pytest.raises(ValueError, match="declined"):
        charge("c", then=lambda: (current().outcome_unknown(), fail()))
    with pytest.raises(OutcomeUnknownError):
        charge("c")

    with pytest.raises(TimeoutError):
        charge("e", then=lambda: fail(TimeoutError))
    with pytest.raises(OutcomeUnknownError, match="failed with TimeoutError") as unknown:
        charge("e")
    assert (unknown.value.failure.error, "declined" in str(unknown.value)) == ("TimeoutError", False)

    with ThreadPoolExecutor(1) as thread:
        first = thread.submit(charge, "d", then=lambda: (holding.set(), go.wait(60)))
        holding.wait(60)
        with pytest.raises(InProgressError):
            charge("d")
        go.set()
    assert (charge("d"), runs) == (first.result(), list("aaabced"))


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (None, None),
        (Receipt, Receipt(uuid.uuid4(), Decimal("1.10"), Currency.EUR, NOW, (b"\0",))),
        (dict[int, set[str]], {1: {"a"}}),
        (Model, MODEL),
        (list[Model | None], [MODEL, None]),
        ("tuple[Currency, float]", (Currency.EUR, float("inf"))),
    ],
)
def test_results_come_back_as_their_type(protect, annotation, value):
    runs = []

    def make(key, argument):
        runs.append(key)
        return value

    make.__annotations__["return"] = annotation
    make = protect(make)
    assert make(1, value) is value
    assert (make(1, value), runs) == (value, [1])


@pytest.mark.parametrize(
    "value", [object(), (1, object()), MODEL, "x" * 2000], ids=lambda v: type(v).__name__
)
def test_a_result_that_cannot_come_back_is_returned_once_and_not_made_again(protect, value, caplog):
    make = protect(lambda key: value, max_result_bytes=1000)
    assert make("k") is value
    assert "cannot be replayed" in caplog.text
    with pytest.raises(NotReplayableError):
        make("k")


PLAIN = st.recursive(
    st.none() | st.integers() | st.floats() | st.text() | st.binary() | st.decimals(allow_nan=False)
    | st.just(NOW) | st.uuids() | st.dates() | st.timedeltas() | st.frozensets(st.integers(), max_size=1),
    lambda part: st.lists(part) | st.tuples(part, part) | st.dictionaries(st.integers() | st.text(), part),
    max_leaves=6,
)  # fmt: skip


@given(PLAIN)
def test_plain_results_need_no_annotation(value):
    make = idempotent(store="memory://", key="key", name="make")(lambda key: (value, [value]))
    assert repr(make(1)) == repr(make(1))


def test_what_a_model_hides_is_replayed_or_else_refused():
    class Credentials(BaseModel):
        tokens: list[SecretStr]
        code: str = Field("", exclude=True, repr=False)
        rate: float = float("nan")
        _note: str = ""

    @idempotent(store="memory://", key="note", name="issue")
    def issue(note) -> Credentials:
        issued = Credentials(tokens=["sk_live"], code="42")
        issued._note = note.strip()
        return issued

    issue(" "), issue("private")
    assert (issue(" ").tokens[0].get_secret_value(), issue(" ").code) == ("sk_live", "42")
    with pytest.raises(NotReplayableError):
        issue("private")


def test_keys_and_arguments(protect):
    runs = []
    run = protect(lambda a, b, **more: runs.append(a), key=["a", "b"])
    for arguments in (
        ("a:b", "c"),
        ("a", "b:c"),
        ("x" * 300, "\0"),
        ("x" * 300, "\0"),
        (10**30, 1),
        (10**30, 1),
    ):
        run(*arguments)
    run(0, 1, first={"x": 1, "y": 2}, second={2: 1, 1: 2})
    run(0, 1, second={1: 2, 2: 1}, first={"y": 2, "x": 1})
    assert len(runs) == 5
    for bad in (None, "", 1.5):
        with pytest.raises(KeyInvalidError):
            run(bad, 1)
    with pytest.raises(TypeError, match=r"ignore=\['more'\]"):
        run(1, 1, session=object())
    with pytest.raises(ScopeRequiredError):
        protect(lambda key, user: runs.append(key), scope="user")("k", None)
    assert len(runs) == 5


def test_a_method_with_a_key_from_its_message():
    class Consumer:
        @idempotent(store="memory://", key=lambda self, message: message["id"], scope=())
        def handle(self, message: dict) -> uuid.UUID:
            return uuid.uuid4()

    assert (
        Consumer().handle({"id": 1}) == Consumer().handle(message={"id": 1}) != Consumer().handle({"id": 2})
    )


def test_a_subclass_never_takes_anothers_run_for_its_own():
    class Notifier:
        @idempotent(store="memory://", key="key", scope=())
        def send(self, key) -> str:
            return type(self).__name__

    email, sms = (type(name, (Notifier,), {}) for name in ("Email", "Sms"))
    assert email().send(1) == email().send(1) == "Email"
    with pytest.raises(KeyReusedError):
        sms().send(1)


def test_a_result_is_not_quoted_in_the_log(caplog):
    @idempotent(store="memory://", key="key")
    def issue(key) -> Model:
        return {"token": "hunter2", "currency": Currency.EUR}

    issue(1)
    assert ("cannot be replayed" in caplog.text, "hunter2" in caplog.text) == (True, False)


def test_mistakes_are_named_at_once():
    def generator(key):
        yield key

    with pytest.raises(TypeError, match="generator"):
        idempotent(store="memory://", key="key")(generator)
    with pytest.raises(ValueError, match="no parameter 'id'"):
        idempotent(store="memory://", key="id", name="job")(lambda key: None)
    with pytest.raises(TypeError, match="Pass name="):
        idempotent(store="memory://", key="key")(lambda key: None)
    with pytest.raises(ValueError, match="lease is a number of seconds"):
        idempotent(store="memory://", key="key", lease=0)
    with pytest.raises(TransactionError, match="own SQL database"):
        idempotent(store="memory://", key="key", transactional=True)


def test_an_interrupt_never_releases_and_an_irreversible_step_stops_a_rerun():
    def interrupted(key, irreversible):
        if current().number > 1:
            return "again"
        if irreversible:
            current().irreversible()
        raise KeyboardInterrupt

    plain = idempotent(store="memory://", key="key")(interrupted)
    rerun = idempotent(store="memory://", key="key", rerun_if_abandoned=True)(interrupted)
    for function, arguments in ((plain, (1, False)), (rerun, (1, True)), (rerun, (2, False))):
        with pytest.raises(KeyboardInterrupt):
            function(*arguments)
    for function, arguments in ((plain, (1, False)), (rerun, (1, True))):
        with pytest.raises(OutcomeUnknownError):
            function(*arguments)
    assert rerun(2, False) == "again"


def test_record_refuses_what_would_leave_a_gap(database_url):
    @idempotent(store=database_url, key="key", ignore=["connection"], transactional=True)
    def write(key, connection) -> tuple[int, str]:
        result = current().record(connection, (current().number, key))
        if key != "uncommitted":
            connection.commit()
        return result

    def connect(autocommit):
        if database_url.startswith("postgresql"):
            return psycopg.connect(database_url, autocommit=autocommit)
        return sqlite3.connect(
            database_url.removeprefix("sqlite:///"), isolation_level=None if autocommit else ""
        )

    engine = sqlalchemy.create_engine(
        database_url, isolation_level="AUTOCOMMIT", poolclass=sqlalchemy.NullPool
    )
    for key, unfit in enumerate((connect(autocommit=True), engine.connect())):
        with closing(unfit), pytest.raises(TransactionError, match="autocommit"):
            write(key, unfit)
    with pytest.raises(TypeError, match="takes a connection"):
        write(2, engine)
    for key in range(3):  # Its work may have been committed without the record.
        with pytest.raises(OutcomeUnknownError):
            write(key, None)
    with closing(connect(autocommit=False)) as connection:
        assert write("k", connection) == write("k", None) == (1, "k")
        with pytest.raises(TransactionError, match="without committing"):
            write("uncommitted", connection)


@pytest.mark.parametrize("name", ["irreversible", "airreversible"])
@pytest.mark.parametrize("store_works", [True, False])
def test_irreversible_returns_only_once_no_rerun_is_possible(name, store_works):
    store, reruns = open_store("memory://"), []

    @idempotent(store=store, key="key", name="job", rerun_if_abandoned=True)
    async def job(key):
        if not store_works:
            store.apply = lambda commands: 1 / 0
        try:
            await (getattr(current(), name)() or asyncio.sleep(0))
        finally:
            vars(store).pop("apply", None)
        reruns.extend(record.rerun for record, _ in store.scan())

    if store_works:
        asyncio.run(job(1))
    else:
        for error in (IdempotencyError, OutcomeUnknownError):
            with pytest.raises(error, match=r"not stored|failed with IdempotencyError"):
                asyncio.run(job(1))
    assert reruns == [False] * store_works


@pytest.mark.parametrize("before", ["a try that failed", "a try in flight"])
def test_irreversible_takes_no_earlier_try_for_stored(before):
    store = open_store("memory://")

    @idempotent(store=store, key="key", name="job", rerun_if_abandoned=True)
    async def job(key):
        store.apply = lambda commands: 1 / 0
        tries = [current().airreversible() for _ in "12"]
        groups = [tries] if before == "a try in flight" else [tries[:1], tries[1:]]
        errors = [error for group in groups for error in await asyncio.gather(*group, return_exceptions=True)]
        del store.apply
        return [type(error).__name__ for error in errors]

    assert asyncio.run(job(1)) == ["IdempotencyError"] * 2


def test_a_thread_that_outlives_its_cancelled_run_is_refused_an_irreversible_step():
    attempts = []

    @idempotent(store="memory://", key="key", name="job", rerun_if_abandoned=True)
    def job(key):
        attempts.append(current())
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        job(1)
    with pytest.raises(IdempotencyError, match="may run again"):
        attempts[0].irreversible()


def test_a_reservation_whose_commit_is_refused_runs_nothing(postgres, caplog):
    url, runs = postgres.new_database(), []
    job = idempotent(store=url, key="key", name="job")(lambda key: runs.append(key))
    job("first")
    with psycopg.connect(url) as connection:
        connection.execute("""
            CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'no commit'; END $$;
            CREATE CONSTRAINT TRIGGER refuse AFTER INSERT ON askonce_keys INITIALLY DEFERRED
            FOR EACH ROW WHEN (NEW.key = 'refused') EXECUTE FUNCTION refuse()
        """)
    with pytest.raises(StoreUnavailableError):
        job("refused")
    job("last")
    assert (runs, "PostgreSQL: no commit" in caplog.text) == (["first", "last"], True)


@pytest.mark.parametrize("rerun", [False, True])
def test_a_run_that_cannot_renew_its_lease_is_still_known_to_be_alive(rerun):
    store = open_store("memory://")
    apply = store.apply
    store.apply = lambda commands: [
        OSError() if isinstance(command, Update) and command.lease_ms else apply([command])[0]
        for command in commands
    ]

    @idempotent(store=store, key="key", name="job", lease=0.1, wait=0, rerun_if_abandoned=rerun)
    def job(key):
        eventually(lambda: all(record.is_abandoned(now_ms) for record, now_ms in store.scan()))
        assert current().number == 1
        with pytest.raises(InProgressError):
            job(key)

    job(1)


def test_the_celery_recipe_outlasts_a_store_that_is_down(tmp_path):
    app, folder = Celery(set_as_current=False), tmp_path / "later"
    app.conf.task_always_eager = True
    once = idempotent(
        store=f"sqlite:///{folder}/keys.db", key="key", on_outcome=lambda _: folder.mkdir(exist_ok=True)
    )

    @app.task(bind=True, autoretry_for=[StoreUnavailableError], retry_backoff=True, max_retries=None)
    @once
    def charge(self, key) -> int:
        return self.request.retries

    assert charge.delay("k").get() == 1
    with pytest.raises(TypeError, match=r"below @app\.task"):
        once(charge)


OUTLIVES = """
import os, subprocess, sys
from askonce.idempotency import idempotent

job = idempotent(store=sys.argv[1], key="key", name="job")(lambda key: print(key, flush=True))
if sys.argv[2:]:
    sys.exit(job("order"))
job("parent")
(parent_left, parent_lives), (child_ready, ready) = os.pipe(), os.pipe()
if os.fork():
    sys.exit(os.read(child_ready, 1) and 0)
os.close(parent_lives)
job("child")
os.write(ready, b".")
os.read(parent_left, 1)
job("order")
subprocess.run([*sys.orig_argv, "again"])
"""


def test_a_child_that_outlives_its_parent_shares_the_file_with_others(tmp_path):
    command = [sys.executable, "-c", OUTLIVES, f"sqlite:///{tmp_path}/keys.db"]
    assert subprocess.check_output(command, text=True).split() == ["parent", "child", "order"]


def test_closing_the_stores_lets_go_of_the_file(tmp_path):
    idempotent(store=f"sqlite:///{tmp_path}/keys.db", key="key", name="job")(lambda key: key)(1)
    close_stores()
    assert [path.name for path in tmp_path.iterdir()] == ["keys.db"]  # The last to leave deletes the log.


FORKS = """
import itertools, os, signal, sys, threading
from askonce.idempotency import idempotent

job = idempotent(store=sys.argv[1], key="key", name="job")(lambda key: key)
threading.Thread(target=lambda: any(job(-n) is None for n in itertools.count(1)), daemon=True).start()
for number in range(30):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os._exit(job(number) != number)
    assert os.waitpid(child, 0)[1] == 0
os._exit(0)
"""


def test_a_process_may_fork_while_the_store_is_in_use(tmp_path):
    subprocess.run([sys.executable, "-c", FORKS, f"sqlite:///{tmp_path}/keys.db"], check=True)


JOB = """
import os, signal, sys
from askonce.idempotency import idempotent

@idempotent(store=os.environ["STORE"], key="key", lease=0.5)
def job(key: str) -> int:
    if key == "dies":
        os.kill(os.getpid(), signal.SIGKILL)
    return os.getpid()

if __name__ == "__main__":
    parent = job("before")
    if (child := os.fork()) == 0:
        sys.exit(0 if (job("before"), job("after")) == (parent, os.getpid()) else 1)
    print(os.waitpid(child, 0)[1], job("after") == child, parent, flush=True)
    job("dies")
"""


@pytest.mark.parametrize("store", SHARED_STORES)
def test_a_script_that_forks_and_is_killed_and_is_then_imported(store, stores, tmp_path, monkeypatch):
    monkeypatch.setitem(os.environ, "STORE", stores[store])
    (tmp_path / "nightly.py").write_text(JOB)
    script = subprocess.run([sys.executable, tmp_path / "nightly.py"], stdout=subprocess.PIPE, text=True)
    exec(JOB, imported := {"__name__": "nightly"})
    assert (script.returncode, script.stdout) == (-9, f"0 True {imported['job']('before')}\n")

    def refusal():
        with pytest.raises(RefusedError) as raised:
            imported["job"]("dies")
        return raised.type

    monkeypatch.setattr(os, "kill", lambda *_: pytest.fail("it ran again"))
    eventually(lambda: refusal() is OutcomeUnknownError)
