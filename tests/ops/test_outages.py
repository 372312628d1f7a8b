"""A full disk, a lost database or a jumping clock gives 503, and the server recovers with no restart."""

import os
import resource
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import psycopg
import pytest

from askonce.db import clock, sqlite
from askonce.db.sqlite import SQLiteConnection
from askonce.server.core import retention, timers
from askonce.server.embedded import EmbeddedServer
from askonce.server.features.actions.operations import reading
from tests.ops.support import METRICS_TOKEN, log_entries, metric, poll, rest_of
from tests.support.programs import eventually
from tests.support.server import ServerProcess, data, http, message, new_person, new_source, refusal

UNAVAILABLE = (503, "UNAVAILABLE")


def test_a_full_disk(prepare, tmp_path):
    """The disk is full only for this server: the system lets none of its files grow past a size."""
    with prepare(tmp_path) as server:

        def create(number):
            return server.live.create(key=f"key-{number}", description="x" * 50_000)

        limits = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1_000_000, limits[1]))
        stored = []
        for number in count():
            if (response := create(number)).is_error:
                break
            stored.append(data(response)["id"])
        assert refusal(response) == UNAVAILABLE
        assert response.headers["Retry-After"]
        assert refusal(create(number)) == UNAVAILABLE
        assert server.live.read({"id": stored[0]})["status"] == "open"

        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, limits)
        stored.append(data(create(number), 201)["id"])
        server.kill()
        server.start()
        assert [action["id"] for action in data(server.live.get("/v1/source/actions"))] == stored[::-1]


def test_a_lost_signal(tmp_path, monkeypatch):
    monkeypatch.setattr(SQLiteConnection, "notify", lambda *_: None)
    monkeypatch.setattr(reading, "_SLOW_POLL_SECONDS", 0.1)
    with ThreadPoolExecutor() as pool, EmbeddedServer(tmp_path) as one, EmbeddedServer(tmp_path) as other:
        action = (source := new_source(one)).ask()
        waiting = pool.submit(source.read, action, wait_seconds=30)
        eventually(lambda: action["id"] in one.service.signals.topics())
        data(source.at(other.url).act(action, "cancel"))
        assert waiting.result(25)["status"] == "cancelled"  # Before the poll ends by itself.


def test_a_lost_database(prepare, own_postgres, tmp_path):
    settings = {"ASKONCE_DATABASE_URL": own_postgres.new_database(), "ASKONCE_METRICS_TOKEN": METRICS_TOKEN}
    with prepare(tmp_path, **settings) as server:
        action = server.live.ask()

        own_postgres.stop("immediate")
        refused = server.live.create(key="during")
        assert refusal(refused) == UNAVAILABLE
        assert refusal(server.live.get(f"/v1/source/actions/{action['id']}")) == UNAVAILABLE
        assert refusal(http().get(f"{server.url}/ready")) == UNAVAILABLE
        assert http().get(f"{server.url}/health").status_code == 200
        assert metric(server.url, "database_up") == 0

        own_postgres.start()
        assert http().get(f"{server.url}/ready").status_code == 200
        assert data(server.live.create(key="during"), 201)["idempotent_replay"] is False
        waiting = poll(server.port, server.live, action)
        eventually(lambda: metric(server.url, "long_polls") == 1)
        data(server.reviewer.decide(action, "approve"))
        assert b'"status":"resolved"' in rest_of(waiting)
    entries = log_entries(server)
    about_it = [
        entry["level"] for entry in entries if entry.get("request_id") == refused.headers["X-Request-Id"]
    ]
    assert about_it == ["warning", "info"]
    assert [entry for entry in entries if entry["level"] == "error"] == []


def test_a_database_that_only_reads_is_not_ready(own_postgres, tmp_path):
    url = own_postgres.new_database()
    with EmbeddedServer(tmp_path, {"ASKONCE_DATABASE_URL": url}) as server:
        action = (source := new_source(server)).ask()
        standby = Path(own_postgres.folder, "data", "standby.signal")

        def restart():
            own_postgres.stop()
            own_postgres.start()
            assert source.read(action)["status"] == "open"
            return http().get(f"{server.url}/ready").status_code

        standby.touch()
        assert restart() == 503
        standby.unlink()
        assert restart() == 200
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute("ALTER SYSTEM SET default_transaction_read_only = on")
        assert restart() == 503


@pytest.fixture
def clocks(monkeypatch):
    """Seconds by which SQLite's clock has been `set` forward, and seconds that have really `passed`."""
    seconds, steady_ms = SimpleNamespace(set=0, passed=0), clock.steady_ms

    def time_ns():
        return time.time_ns() + (seconds.set + seconds.passed) * 10**9

    monkeypatch.setattr(sqlite, "time", SimpleNamespace(**vars(time) | {"time_ns": time_ns}))
    monkeypatch.setattr(clock, "steady_ms", lambda: steady_ms() + seconds.passed * 1000)
    return seconds


def test_a_clock_that_jumps_is_doubted_until_it_comes_back_or_stays(tmp_path, clocks):
    with EmbeddedServer(tmp_path) as server:
        action = (source := new_source(server)).ask(key="first", expires_in=3600)

        clocks.set = 365 * 24 * 3600
        for step in (retention.purge, timers.catch_up):
            with pytest.raises(clock.ClockJumpError):
                server.operate(lambda context, step=step: step(context.service))
        refused = source.create(key="first", expires_in=3600)
        assert (refusal(refused), "jumped ahead" in message(refused)) == (UNAVAILABLE, True)
        assert refusal(http().get(f"{server.url}/ready")) == UNAVAILABLE

        clocks.set = 0
        assert source.ask(key="first", expires_in=3600)["id"] == action["id"]
        assert source.read(action)["status"] == "open"

        clocks.set = 2 * 3600
        assert refusal(source.create()) == UNAVAILABLE
        clocks.passed = 60
        eventually(lambda: source.create().is_success)
        assert eventually(lambda: source.read(action)["status"] == "expired")


def test_a_replaced_key_stays_dead_when_the_clock_goes_back(tmp_path, clocks):
    with EmbeddedServer(tmp_path) as server:
        source, admin = new_source(server), new_person(server, is_admin=True)
        body = {"environment": "live", "overlap_seconds": 0}
        data(admin.post(f"/v1/admin/sources/{source.id}/keys", body, key="leaked"))
    clocks.set = -3600
    with EmbeddedServer(tmp_path) as server:
        assert refusal(source.at(server.url).create()) == (401, "UNAUTHORIZED")


# A private mount, which is gone with the server. Only the server's own processes can see into it.
SMALL_DISK = 'mount -t tmpfs -o size=72m none "$ASKONCE_DATA" && exec "$@"'
# Or SQLite would go on writing over its old log, and need no space.
EMPTY_THE_LOG = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).execute('PRAGMA wal_checkpoint(TRUNCATE)')"


def test_on_a_disk_that_fills_sources_stop_first_and_an_admin_can_still_act(tmp_path):
    (folder := tmp_path / "data").mkdir()
    program = ("unshare", "--mount", "--map-root-user", "sh", "-c", SMALL_DISK, "-")
    if (
        sys.platform != "linux"
        or subprocess.run([*program, "true"], env=os.environ | {"ASKONCE_DATA": str(folder)}).returncode
    ):
        pytest.skip("This user may not mount a small disk.")
    with ServerProcess(folder, program=(*program, sys.executable, "-m", "askonce")) as server:
        pid = str(server.process.pid)
        disk = Path(f"/proc/{pid}/root{folder}")
        server.program = (
            "nsenter",
            "--target",
            pid,
            "--user",
            "--mount",
            "--preserve-credentials",
            sys.executable,
            "-m",
            "askonce",
        )
        source, admin = server.source(), server.person("--admin")
        action = source.ask()
        eventually(lambda: (disk / "askonce.db-reserve").exists())
        while (asked := source.create(metadata={"report": "x" * 500_000})).is_success:
            pass
        assert (refusal(asked), "disk is nearly full" in message(asked)) == (UNAVAILABLE, True)
        data(admin.decide(action, "approve"))
        data(source.claim(action), 201)

        keys = data(admin.get(f"/v1/admin/sources/{source.id}"))["keys"]

        def fill_up():
            subprocess.run([*server.program[:-2], "-c", EMPTY_THE_LOG, folder / "askonce.db"], check=True)
            with suppress(OSError), (disk / "other").open("ab", buffering=0) as other:
                while True:
                    other.write(bytes(1 << 20))
            assert refusal(source.claim(action)) == UNAVAILABLE

        fill_up()
        data(admin.request("DELETE", f"/v1/admin/sources/{source.id}/keys/{keys[1]['id']}", key="revoke"))
        fill_up()
        assert server.admin("revoke-key", source.id, keys[0]["id"])["keys"] == []
        assert refusal(source.claim(action)) == (401, "UNAUTHORIZED")
