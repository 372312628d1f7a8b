"""`askonce serve` as an operator runs it: alone, and with workers."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.ops.support import METRICS_TOKEN, head, log_entries, metric, poll, rest_of, send
from tests.support.programs import eventually, is_listening
from tests.support.server import http


@pytest.mark.parametrize(("workers", "how"), [(1, signal.SIGTERM), (1, signal.SIGINT), (2, signal.SIGTERM)])
def test_stopping_answers_held_polls_and_finishes_a_write_in_hand(prepare, tmp_path, workers, how):
    with prepare(tmp_path, "--workers", str(workers), ASKONCE_METRICS_TOKEN=METRICS_TOKEN) as server:
        action = server.live.ask()
        polls = [poll(server.port, server.live, action) for _ in range(20)]
        body = json.dumps({"title": "Half sent"}).encode()
        writing = send(server.port, head("POST", "/v1/actions", server.live, f"Content-Length: {len(body)}"))
        eventually(lambda: metric(server.url, "long_polls") == 20)
        eventually(lambda: metric(server.url, "requests_in_flight") >= 22)

        server.process.send_signal(how)

        # A poll that was cut off when the time to stop ran out would have no 200.
        for answer in map(rest_of, polls):
            assert answer.startswith(b"HTTP/1.1 200")
            assert b'"status":"open"' in answer
        eventually(lambda: not is_listening(server.port))
        writing.sendall(body)
        assert rest_of(writing).startswith(b"HTTP/1.1 201")
        assert server.process.wait(60) == 0
    entries = log_entries(server)
    assert [entry for entry in entries if entry["level"] != "info"] == []
    assert sum(entry.get("action_id") == action["id"] for entry in entries) == 20


def test_workers_add_up_their_metrics_and_stop_when_their_supervisor_is_killed(prepare, tmp_path):
    with prepare(
        tmp_path, "--workers", "2", ASKONCE_METRICS_TOKEN=METRICS_TOKEN, TMPDIR=str(tmp_path)
    ) as server:
        eventually(lambda: metric(server.url, "processes") == 2)
        sent, counted = 0, []

        def each_worker_has_served():
            nonlocal sent
            sent += 1
            answer = http().get(f"{server.url}/health", headers={"Connection": "close"})
            counted.append(metric(server.url, "requests_total", route="/v1/whoami"))
            server.live.request("GET", "/v1/whoami", headers={"Connection": "close"})
            served_by.add(answer.headers["X-Request-Id"].partition("-")[0])
            return len(served_by) == 2 and sent >= 20

        served_by = set()
        eventually(each_worker_has_served)
        eventually(lambda: metric(server.url, "requests_total", route="/v1/whoami") == sent)
        assert counted == sorted(counted)

        [counts, _] = tmp_path.glob("askonce-metrics-*/*.json")
        os.kill(json.loads(counts.read_text())["pid"], signal.SIGKILL)
        eventually(lambda: len(list(tmp_path.glob("askonce-metrics-*/*.json"))) == 3)
        assert metric(server.url, "processes") == 2
        assert metric(server.url, "requests_total", route="/v1/whoami") == sent

        server.kill()
        eventually(lambda: not is_listening(server.port))


def test_a_log_that_nobody_reads_holds_up_no_request(prepare, tmp_path):
    server = prepare(tmp_path, ASKONCE_METRICS_TOKEN=METRICS_TOKEN)
    command = [*server.program, "serve", "--port", str(server.port)]
    with subprocess.Popen(
        command, env=server.environ, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as unread:
        try:
            eventually(lambda: is_listening(server.port))
            request = b"GET /openapi.json/missing HTTP/1.1\r\n\r\n"
            for _ in range(20):  # About three times what a pipe holds.
                last = request.replace(b"\r\n", b"\r\nConnection: close\r\n", 1)
                assert rest_of(send(server.port, request * 49 + last)).count(b"HTTP/1.1 404") == 50
            assert server.live.ask()["status"] == "open"
        finally:
            unread.terminate()
        assert unread.wait(60) == 0


def test_a_bad_setting_stops_the_start_with_its_name(tmp_path):
    environ = os.environ | {"ASKONCE_DATA": str(tmp_path), "ASKONCE_RETENTION_DAYS": "0"}
    command = [sys.executable, "-m", "askonce", "serve", "--port", "0"]
    done = subprocess.run(command, env=environ, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("Error: ASKONCE_RETENTION_DAYS must be a whole number of days")


def test_workers_that_cannot_start_stop_the_server(prepare, tmp_path):
    with prepare(
        tmp_path, "--workers", "2", ASKONCE_METRICS_TOKEN=METRICS_TOKEN, TMPDIR=str(tmp_path)
    ) as server:
        eventually(lambda: metric(server.url, "processes") == 2)
        [database] = Path(server.environ["ASKONCE_DATA"]).glob("*.db")
        with closing(sqlite3.connect(database)) as newer, newer:
            newer.execute("INSERT INTO schema_migrations (version, applied_at_ms) VALUES (999, 0)")
        [counts, _] = tmp_path.glob("askonce-metrics-*/*.json")
        os.kill(json.loads(counts.read_text())["pid"], signal.SIGKILL)
        assert server.process.wait(60) == 3
    assert "schema version 999" in server.log.read_text()


SUPERVISOR = """
import os, signal, socket
from askonce.server import supervisor

def serve(listener):
    print(os.getpid(), flush=True)
    signal.pause()

if __name__ == "__main__":
    supervisor._HUNG_ROUNDS = 8
    supervisor.supervise(serve, socket.socket(), 1)
"""


def test_a_worker_that_hangs_is_replaced(tmp_path):
    (script := tmp_path / "supervise.py").write_text(SUPERVISOR)
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE) as supervisor:
        try:
            os.kill(first := int(supervisor.stdout.readline()), signal.SIGSTOP)
            assert int(supervisor.stdout.readline()) != first
        finally:
            supervisor.terminate()
    assert supervisor.returncode == 0
