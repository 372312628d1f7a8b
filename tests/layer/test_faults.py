"""Two processes, kill -9, pauses and outages. Each fault is caused once, with every setup in mid-request."""

import select
import signal
import sqlite3
import time
from contextlib import closing

import pytest

from askonce.db import Database
from tests.layer.rig import INTERFACES, SHARED_STORES, Operation, Servers, answer_of
from tests.support.postgres import Postgres
from tests.support.programs import eventually
from tests.support.redis import Redis

SETUPS = [(interface, store) for interface in INTERFACES for store in SHARED_STORES]
each_setup = pytest.mark.parametrize("setup", SETUPS, ids="-".join)
DRIVERS = [
    *[("fastapi", driver, "sqlite") for driver in ("sqlite3", "sqlalchemy", "sqlalchemy-async")],
    *[("fastapi", driver, "postgresql") for driver in ("psycopg", "psycopg-async", "sqlalchemy-async")],
    *[("fastapi", driver, "postgresql") for driver in ("asyncpg", "sqlalchemy-asyncpg")],
    ("fastapi", "aiosqlite", "sqlite"),
    ("flask", "psycopg2", "postgresql"),
    ("fastapi-dependency", "sqlalchemy", "postgresql"),
    ("flask", "sqlite3", "sqlite"),
    ("django", "django", "sqlite"),
    ("django", "django", "postgresql"),
]
each_driver = pytest.mark.parametrize("driver", DRIVERS, ids="-".join)


@pytest.fixture(scope="module")
def others(servers):
    with Servers(servers.folder) as started:
        yield started


@pytest.fixture(scope="module")
def everywhere(servers, stores):
    """Makes an operation for each setup, with a lease of one second."""

    def make(path="/work/plain", **query):
        return {(i, store): Operation(servers, i, stores[store], query, path, lease=1) for i, store in SETUPS}

    return make


@pytest.fixture(scope="module")
def writing(servers, postgres, tmp_path_factory):
    """Makes a transactional operation. An open transaction locks all of SQLite, so each gets its own file."""

    def prepare(url):
        database = Database(url)
        database.transact(lambda connection: connection.execute("CREATE TABLE written (name TEXT)"))
        database.close()
        return url

    shared = prepare(postgres.new_database())

    def make(interface, driver, engine, **query):
        url = (
            shared if engine == "postgresql" else prepare(f"sqlite:///{tmp_path_factory.mktemp('rows')}/a.db")
        )
        return Operation(servers, interface, url, {"driver": driver} | query, "/rows", lease=1)

    return make


def rows_of(operation):
    with closing(Database(operation.store)) as database:
        return len(database.read(lambda c: c.execute("SELECT 1 FROM written WHERE name = ?", operation.name)))


def start_and_hold(operations, servers=None):
    connections = {name: operation.start(to=servers) for name, operation in operations.items()}
    for operation in operations.values():
        operation.wait_until_held()
    return connections


@each_setup
def test_50_at_once_across_two_processes_run_once(setup, servers, others, stores):
    operation = Operation(servers, setup[0], stores[setup[1]])
    connections = [operation.start(to=(servers, others)[index % 2]) for index in range(50)]
    answers = [answer_of(connection) for connection in connections]
    [first] = [answer for answer in answers if answer.status == 201 and not answer.replayed]
    assert all(answer.body == first.body or answer.code == "in_progress" for answer in answers)
    assert operation.runs == 1


def test_a_lease_outlasts_its_length_even_with_the_event_loop_blocked(everywhere, servers, others, stores):
    operations = everywhere("/work/rerun", hold="1")
    connections = start_and_hold(operations, others)
    operations["blocker"] = Operation(servers, "fastapi", stores["redis"], {"hold": "1"}, "/work/blocking", 1)
    connections |= start_and_hold({"blocker": operations["blocker"]}, others)
    time.sleep(5)  # The handler's length, which is what is under test.
    try:
        assert {name: op.send().code for name, op in operations.items()} == dict.fromkeys(
            operations, "in_progress"
        )
    finally:
        for operation in operations.values():
            operation.let_go()
    for name, operation in operations.items():
        assert (answer_of(connections[name]).status, operation.send().replayed, operation.runs) == (
            201,
            True,
            1,
        )


class TestKilled:
    @pytest.fixture(scope="class")
    @staticmethod
    def killed(everywhere, writing, servers):
        groups = {
            "plain": everywhere(hold="1"),
            "rerun": everywhere("/work/rerun", hold="1"),
            "record": {driver: writing(*driver, hold="record") for driver in DRIVERS},
            "commit": {driver: writing(*driver, hold="commit") for driver in DRIVERS},
        }
        with Servers(servers.folder) as doomed:  # Leaving it is kill -9.
            connections = [c for group in groups.values() for c in start_and_hold(group, doomed).values()]
        for connection in connections:
            connection.close()
        return groups

    @each_setup
    def test_the_outcome_is_unknown(self, killed, setup):
        operation = killed["plain"][setup]
        answer = operation.settled()
        assert (answer.status, answer.code, answer.headers["retry-after"]) == (409, "outcome_unknown", None)
        assert operation.runs == 1

    @each_setup
    def test_a_route_may_choose_to_run_again(self, killed, setup):
        operation = killed["rerun"][setup]
        assert (operation.settled().status, operation.send().replayed, operation.runs) == (201, True, 2)

    @each_driver
    def test_before_its_commit_a_transactional_route_runs_again(self, killed, driver):
        operation = killed["record"][driver]
        assert (operation.settled().body, operation.send().body, rows_of(operation)) == (
            b"run 2",
            b"run 2",
            1,
        )

    @each_driver
    def test_after_its_commit_a_transactional_route_replays(self, killed, driver):
        operation = killed["commit"][driver]
        answer = operation.send()
        assert (answer.status, answer.body, answer.replayed, rows_of(operation)) == (201, b"run 1", True, 1)


@each_driver
def test_a_transactional_failure_is_rolled_back_or_else_replayed(writing, driver):
    for point, body in (("work", b"run 2"), ("record", b"run 2"), ("commit", b"run 1")):
        operation = writing(*driver, fail=point)
        assert operation.send().status == 500
        assert (operation.settled().body, rows_of(operation)) == (body, 1)


def test_the_writer_never_waits_for_a_row_that_a_handler_holds(writing):
    slow = writing("fastapi", "psycopg", "postgresql", hold="record")
    [waiting] = start_and_hold({"slow": slow}).values()
    time.sleep(1.2)  # Its lease cannot be renewed while it holds the row, so now it looks abandoned.
    for _ in range(3):
        assert slow.send().code == "in_progress"
        assert writing("fastapi", "psycopg", "postgresql").send().status == 201
    slow.let_go()
    assert (answer_of(waiting).body, slow.send().body, rows_of(slow)) == (b"run 1", b"run 1", 1)


def test_a_paused_worker_can_neither_store_nor_release_nor_commit(everywhere, writing, others, stores):
    operations = {
        (*setup, ending): operation
        for ending, query in (("stores", {}), ("releases", {"fail": "429"}))
        for setup, operation in everywhere("/work/rerun", hold="12", **query).items()
    }
    writers = {driver: writing(*driver, hold="work") for driver in DRIVERS if "postgresql" in driver}
    stale = start_and_hold(operations | writers, others)
    # Stopped in the middle of a renewal, it would keep SQLite's one lock.
    with closing(sqlite3.connect(stores["sqlite"].removeprefix("sqlite:///"), timeout=60)) as lock:
        lock.execute("BEGIN IMMEDIATE")
        others.signal(signal.SIGSTOP)
        time.sleep(1.1)
    try:
        successors = {name: take_over(operation) for name, operation in operations.items()}
        assert {operation.settled().body for operation in writers.values()} == {b"run 2"}
    finally:
        others.signal(signal.SIGCONT)
    for operation in (operations | writers).values():
        operation.let_go(1)
    for name, operation in writers.items():
        assert (answer_of(stale[name]).status, operation.send().body, rows_of(operation)) == (
            500,
            b"run 2",
            1,
        )
    for name, operation in operations.items():
        assert answer_of(stale[name]).status == (201 if "stores" in name else 429)
        assert operation.send().code == "in_progress", name
        operation.let_go(2)
    for name, operation in operations.items():
        assert (operation.settled().body, operation.runs) == (answer_of(successors[name]).body, 2)


def take_over(operation):
    """The connection of a retry that has become the second run."""
    operation.lease = 30
    for _ in range(600):
        connection = operation.start()
        eventually(lambda sock=connection.sock: operation.is_held(2) or has_data(sock))
        if operation.is_held(2):
            return connection
        assert answer_of(connection).code == "in_progress"
        time.sleep(0.1)
    raise AssertionError("the key was never taken over")


def has_data(sock):
    return bool(select.select([sock], [], [], 0)[0])


@pytest.mark.parametrize("kind", ["redis", "postgresql"])
def test_an_outage_runs_nothing_new_and_loses_no_result(kind, servers):
    with Redis("--appendonly", "yes") if kind == "redis" else Postgres() as store:
        url = store.url if kind == "redis" else store.new_database()
        running = {i: Operation(servers, i, url, {"hold": "1"}) for i in INTERFACES}
        refused = [Operation(servers, i, url) for i in INTERFACES]
        connections = start_and_hold(running)
        store.stop()
        for operation in refused:
            answer = operation.send()
            assert (answer.status, answer.code, answer.headers["retry-after"]) == (
                503,
                "store_unavailable",
                "1",
            )
            assert operation.runs == 0
        for operation in running.values():
            operation.let_go()
        firsts = {interface: answer_of(connection) for interface, connection in connections.items()}
        store.start()
        for interface, operation in running.items():
            assert (firsts[interface].status, operation.settled().body) == (201, firsts[interface].body)
            assert operation.runs == 1
        assert [operation.settled().status for operation in refused] == [201] * len(refused)
