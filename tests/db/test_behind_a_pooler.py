"""The server and the layer, as their users run them, with PgBouncer in transaction mode between."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pytest

from tests.support.pgbouncer import PgBouncer, session_state
from tests.support.server import ServerProcess, data

CHARGE = """
import sys
from askonce.idempotency import idempotent

@idempotent(store=sys.argv[1], key="order")
def charge(order: str) -> str:
    print("charged", order)
    return order

for order in sys.argv[2:]:
    assert charge(order) == order
"""


@pytest.fixture(scope="module")
def one_session(postgres):
    with PgBouncer(postgres, sessions=1) as pooler:
        yield pooler


def run(*arguments, env=None):
    done = subprocess.run([sys.executable, *arguments], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_two_processes_of_the_layer_share_an_applications_session(one_session):
    url = one_session.new_database()
    with psycopg.connect(url, autocommit=True) as app:
        app.execute("SET default_transaction_isolation = serializable")
        before = session_state(app)
        assert run("-c", CHARGE, url, "a", "a") == "charged a\n"
        assert run("-c", CHARGE, url, "a", "b") == "charged b\n"
        assert session_state(app) == before


def test_servers_wake_each_others_waiters_whichever_way_they_connect(postgres, one_session, tmp_path):
    direct = postgres.new_database()
    pooled = one_session.url(direct)
    with ExitStack() as stack, psycopg.connect(pooled, autocommit=True) as app, ThreadPoolExecutor() as pool:
        before = session_state(app)
        one, other, unpooled = (
            stack.enter_context(ServerProcess(tmp_path / "data", ASKONCE_DATABASE_URL=url))
            for url in (pooled, pooled, direct)
        )
        source, person = one.source(), one.person()
        for waits_on, decided_on in [(one, other), (one, unpooled), (unpooled, one)] * 2:
            action = source.ask()
            waiting = pool.submit(source.at(waits_on.url).read, action, wait_seconds=30)
            time.sleep(0.1)  # For the poll to be held.
            data(person.at(decided_on.url).decide(action, "approve"))
            # The server's own slow poll, behind the signals, would take longer.
            assert waiting.result(timeout=2)["resolution_option_id"] == "approve"
        assert session_state(app) == before


def test_a_move_a_backup_and_a_restore_go_through_the_pooler(one_session, tmp_path):
    moved, restored = one_session.new_database(), one_session.new_database()
    with ServerProcess(tmp_path / "data") as server:
        source = server.source()
        action = source.ask()

    def askonce(*arguments, **variables):
        run("-m", "askonce", *arguments, env=server.environ | variables)

    with psycopg.connect(moved, autocommit=True) as app:
        before = session_state(app)
        askonce("admin", "move", moved)
        with ServerProcess(tmp_path / "data", ASKONCE_DATABASE_URL=moved) as on_postgres:
            data(source.at(on_postgres.url).act(action, "cancel"))
        askonce("admin", "backup", tmp_path / "backup", ASKONCE_DATABASE_URL=moved)
        assert session_state(app) == before
    askonce("admin", "restore", tmp_path / "backup", ASKONCE_DATABASE_URL=restored)
    with ServerProcess(tmp_path / "data", ASKONCE_DATABASE_URL=restored) as after:
        assert source.at(after.url).read(action)["status"] == "cancelled"
