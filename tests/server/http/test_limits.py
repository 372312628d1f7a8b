"""Input past a limit is refused before it is taken in, and no client can make the server's memory grow."""

import json
import re
import select
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from askonce.server.core.shares import BODIES_BYTES
from askonce.server.http.connections import MAX_HELD_BYTES
from tests.ops.support import METRICS_TOKEN, head, metric, poll, rest_of, send
from tests.support.programs import eventually
from tests.support.server import data, message, refusal

MEGABYTE = 1024 * 1024
IMPATIENT = """
from askonce.cli import main
from askonce.server.http.connections import BoundedProtocol
BoundedProtocol.patience_seconds = 1
main()
"""


@pytest.fixture(scope="module")
def server(prepare, tmp_path_factory):
    settings = {"ASKONCE_METRICS_TOKEN": METRICS_TOKEN, "ASKONCE_MAX_CONNECTIONS": "400"}
    with prepare(tmp_path_factory.mktemp("limits"), **settings) as server:
        server.live.ask()
        yield server


@pytest.fixture
def growth(server):
    """How far the server's resident memory has risen at its peak, in bytes, since the test began."""

    def peak():
        return int(re.search(r"VmHWM:\s*(\d+)", (process / "status").read_text())[1]) * 1024

    process = Path(f"/proc/{server.process.pid}")
    (process / "clear_refs").write_text("5")
    before = peak()
    return lambda: peak() - before


def flood(connection, piece, total=100 * MEGABYTE):
    with suppress(ConnectionError):
        for _ in range(total // len(piece)):
            connection.sendall(piece)
    return connection


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"title": "x" * 501}, "title"),
        ({"description": "x" * 100_001}, "description"),
        ({"dedupe_key": "x" * 256}, "dedupe_key"),
        ({"options": [{"id": str(n), "label": "x"} for n in range(10_000)]}, "options"),
        ({"reviewer_emails": [f"{n}@example.com" for n in range(51)]}, "reviewer_emails"),
        ({"metadata": json.loads('{"a":' * 33 + "1" + "}" * 33)}, "metadata"),
        ({"expires_in": 10**30}, "expires_in"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_field_past_its_limit_is_refused_by_name(server, fields, named):
    response = server.live.create(**fields)
    assert refusal(response) == (422, "VALIDATION_ERROR")
    assert message(response).startswith(named)


@pytest.mark.parametrize(
    "body",
    [b"[" * 500_000, b'{"title": ' + b"9" * 500_000 + b"}", b'{"title": [' + b"[]," * 170_000 + b"1]}"],
    ids=["deep", "long number", "wide"],
)
def test_a_body_that_is_small_and_costly_is_refused(server, growth, body):
    assert refusal(server.live.post("/v1/actions", body)) == (422, "VALIDATION_ERROR")
    assert growth() < 60 * MEGABYTE


def test_a_declared_size_is_refused_before_any_of_the_body_is_sent(server):
    request = head("POST", "/v1/actions", server.live, f"Content-Length: {10**12}", "Connection: close")
    assert rest_of(send(server.port, request)).startswith(b"HTTP/1.1 413")


def test_an_endless_body_is_refused_and_not_kept(server, growth):
    request = head("POST", "/v1/actions", server.live, "Transfer-Encoding: chunked")
    with flood(send(server.port, request), b"10000\r\n" + b"x" * 0x10000 + b"\r\n") as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"
    assert growth() < 10 * MEGABYTE


@pytest.mark.parametrize(
    ("start", "piece"),
    [
        (b"GET /", b"x"),
        (b"GET /health HTTP/1.1\r\nX-Long: ", b"x"),
        (b"GET /health HTTP/1.1\r\n", b"a: b\r\n"),
        (b"POST /mcp HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nX-Trailer: ", b"x"),
    ],
    ids=["URL", "header", "headers", "trailer"],
)
def test_an_endless_head_is_refused_and_not_kept(server, growth, start, piece):
    assert b"HTTP/1.1 431" in rest_of(flood(send(server.port, start), piece * 65536))
    assert growth() < 10 * MEGABYTE


def test_requests_sent_ahead_without_end_are_not_kept(server, growth):
    rest_of(flood(send(server.port), b"GET /health HTTP/1.1\r\n\r\n" * 1000))
    assert growth() < 10 * MEGABYTE


def test_one_callers_large_bodies_leave_room_for_its_small_ones_and_for_others(server, growth):
    size = 500_000
    unfinished = head("POST", "/v1/actions", server.live, f"Content-Length: {size + 1}") + b" " * size
    large = {"description": "x" * 100_000}
    with ExitStack() as stack:
        answered = select.poll()
        senders = {}
        for _ in range(350):
            connection = stack.enter_context(send(server.port, unfinished))
            senders[connection.fileno()] = connection
            answered.register(connection, select.POLLIN)
        eventually(lambda: len(answered.poll(0)) >= 350 - BODIES_BYTES / size)
        assert {senders[number].recv(12) for number, _ in answered.poll(0)} == {b"HTTP/1.1 503"}
        assert server.live.ask()["status"] == "open"
        assert eventually(lambda: server.live.test.at(server.url).create(**large).is_success)
        assert growth() < 1.75 * MAX_HELD_BYTES < 350 * size
    eventually(lambda: metric(server.url, "requests_in_flight") == 1)
    assert server.live.ask(**large)["status"] == "open"


def test_callers_with_no_credential_together_leave_room_for_a_sources_bodies(server):
    with ExitStack() as stack:
        for number, size in enumerate(8 * MEGABYTE >> halvings // 6 for halvings in range(60)):
            request = f"POST /hb/{number} HTTP/1.1\r\nHost: h\r\nContent-Length: {size}\r\n\r\n"
            stack.enter_context(send(server.port, request.encode()))
        eventually(lambda: metric(server.url, "requests_in_flight") > 3)
        assert server.live.ask(description="x" * 100_000)["status"] == "open"
    eventually(lambda: metric(server.url, "requests_in_flight") == 1)


def test_held_polls_leave_room_for_others_and_for_the_decision_that_ends_them(server):
    action = server.live.ask()
    polls = [poll(server.port, server.live, action) for _ in range(225)]
    eventually(lambda: metric(server.url, "long_polls") == 225)
    one_more = server.live.get(f"/v1/source/actions/{action['id']}", wait_seconds=30)
    assert (refusal(one_more), one_more.headers["Retry-After"]) == ((503, "UNAVAILABLE"), "1")
    assert "long polls" in message(one_more)
    polls.append(
        poll(server.port, server.live.test.at(server.url), other := server.live.test.at(server.url).ask())
    )
    eventually(lambda: metric(server.url, "long_polls") == 226)
    data(server.live.test.at(server.url).decide(other, "approve"))
    data(server.reviewer.decide(action, "approve"))
    assert all(b'"status":"resolved"' in rest_of(connection) for connection in polls)


def test_a_closed_connection_frees_its_poll(server):
    action = server.live.ask()
    call = {
        "name": "wait",
        "arguments": {"action_id": action["id"], "content_fingerprint": action["content_fingerprint"]},
    }
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}).encode()
    mcp = (
        "Content-Type: application/json",
        "Accept: application/json, text/event-stream",
        f"Content-Length: {len(body)}",
    )
    with (
        send(server.port, head("POST", "/mcp", server.live, *mcp) + body),
        poll(server.port, server.live, action),
    ):
        eventually(lambda: metric(server.url, "long_polls") == 2)
    for _ in range(100):
        poll(server.port, server.live, action).close()
    eventually(lambda: metric(server.url, "requests_total", status="499") == 101, seconds=20)
    eventually(lambda: metric(server.url, "long_polls") == 0, seconds=5)


def test_a_connection_past_the_limit_is_told_to_retry(server):
    with ExitStack() as stack:
        for _ in range(400):
            stack.enter_context(send(server.port))
        assert b"retry-after: 1" in rest_of(send(server.port))
    eventually(
        lambda: rest_of(send(server.port, b"GET /health HTTP/1.0\r\n\r\n")).startswith(b"HTTP/1.1 200")
    )


def test_a_client_that_stalls_is_cut_off_and_one_that_waits_is_not(prepare, tmp_path):
    program = (sys.executable, "-c", IMPATIENT)
    with prepare(tmp_path, program=program, ASKONCE_METRICS_TOKEN=METRICS_TOKEN) as server:
        action, *_ = [server.live.ask(description="x" * 100_000) for _ in range(5)]
        waiting = poll(server.port, server.live, action)
        not_reading = send(server.port, head("GET", "/v1/source/actions", server.live) * 60)
        half_a_body = head("POST", "/v1/actions", server.live, "Content-Length: 10") + b"{"

        for stalled in [send(server.port, sent) for sent in (b"", b"GET /health HT", half_a_body)]:
            assert rest_of(stalled) == b""
        eventually(lambda: metric(server.url, "requests_in_flight") == 2)  # The poll, and this scrape.
        not_reading.close()

        data(server.reviewer.decide(action, "approve"))
        assert b'"status":"resolved"' in rest_of(waiting)
