"""The log, the metrics and `/ready`."""

import logging
import os

import pytest

from askonce.server.embedded import EmbeddedServer
from askonce.server.http.monitoring import logs
from tests.ops.support import METRICS_TOKEN, log_entries, metric, rest_of, scrape, send
from tests.support.programs import eventually
from tests.support.server import data, http, new_person, new_source, refusal
from tests.support.watches import Job


@pytest.fixture(scope="module")
def server(prepare, tmp_path_factory):
    with prepare(tmp_path_factory.mktemp("monitored"), ASKONCE_METRICS_TOKEN=METRICS_TOKEN) as server:
        yield server


def entry_for(server, response):
    wanted = response.headers["X-Request-Id"]
    return eventually(lambda: [entry for entry in log_entries(server) if entry.get("request_id") == wanted])[
        -1
    ]


def test_a_request_is_logged_under_the_id_that_its_response_carries(server):
    action = server.live.ask()
    entry = entry_for(server, server.reviewer.decide(action, "approve"))
    expected = {"method": "POST", "route": "/v1/actions/{action_id}/decision", "status": 200}
    assert (
        expected | {"action_id": action["id"], "client": "127.0.0.1", "level": "info"}
    ).items() <= entry.items()


def test_a_proxy_on_this_machine_names_the_request_and_the_client(server):
    response = http().get(
        f"{server.url}/nowhere", headers={"X-Request-Id": "f00d", "X-Forwarded-For": "192.0.2.7"}
    )
    assert response.headers["X-Request-Id"] == "f00d"
    assert entry_for(server, response)["client"] == "192.0.2.7"


@pytest.mark.parametrize("given", ['a "b"', "x" * 65, "ask_live_0123"])
def test_an_unfit_request_id_is_replaced(server, given):
    assert (
        http().get(f"{server.url}/health", headers={"X-Request-Id": given}).headers["X-Request-Id"] != given
    )


def test_no_secret_reaches_the_log_or_the_metrics(server):
    link = "/" + server.reviewer.invite_url.split("/", 3)[3]
    http().get(server.url + link)
    http().get(f"{server.url}/mistyped{link}")
    server.live.get("/v1/source/asked", idempotency_key="secret-in-a-query")
    server.live.get(f"/v1/source/actions/{server.live.secret}")
    entry_for(server, server.live.create(title="secret-in-a-body", key="secret-in-a-header"))

    seen = server.log.read_text() + str(scrape(server.url))
    for secret in (link[-30:], "secret-in-a", server.live.secret, server.reviewer.secret, METRICS_TOKEN):
        assert secret not in seen


def test_no_heartbeat_token_reaches_the_log_or_the_metrics(server):
    url = Job(server.live).url
    token = url.rpartition("/")[2]
    answers = [
        http().post(url, headers={"X-Request-Id": token[:43]}),
        http().post(f"{url}/fail", content=url),
        http().get(url),
        http().post(f"{url}/no-such-signal"),
        http().get(f"{url}/too/deep"),
        http().get(f"{server.url}/v1/source/actions/{token}"),
    ]
    assert [entry_for(server, one)["status"] for one in answers] == [204, 204, 405, 404, 404, 401]
    assert token[9:43] not in server.log.read_text() + str(scrape(server.url))


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        (
            "POST https://hooks.example.com/T0/s3cret?token=s3cret failed",
            "POST https://hooks.example.com failed",
        ),
        ("postgresql://ask:s3cret@db:5432/ask", "postgresql://db:5432"),
        ("bad URL slack://s3cret/s3cret", "bad URL slack://…"),
        ("KeyError: 'ask_live_s3cret', whsec_s3cret+/=", "KeyError: 'ask_live_…', whsec_…"),
        ("No answer to POST /hb/hb_s3cret", "No answer to POST /hb/hb_…"),
        ("Bearer xoxb-1-s3cret, token=xapp-1-A0-s3cret", "Bearer xoxb-…, token=xapp-…"),
        ("Bad value 'askonce-checkpoint:1:2'", "Bad value 'askonce-checkpoint…1:2'"),
        ("The audit log so far: askonce-checkpoint:1:2",) * 2,
        ("half a character \ud800", "half a character ?"),
    ],
)
def test_a_message_or_traceback_loses_its_secrets(text, kept):
    assert logs.without_secrets(text) == kept


def test_a_failure_is_logged_with_its_request_id_and_cannot_forge_a_line(tmp_path):
    with (tmp_path / "log").open("wb") as file:
        log = logs.Log(file.fileno(), logs.as_lines_of_text, "info")
        token = logs.request_id.set("f00d")
        error = ValueError("ask_usr_s3cret\n2027-01-01 ERROR \x1b[2Jforged")
        log.handle(
            logging.makeLogRecord({"msg": "Failed", "levelname": "ERROR", "exc_info": (None, error, None)})
        )
        logs.request_id.reset(token)
        log.close()
    first, *rest = (tmp_path / "log").read_text().splitlines()
    assert first.endswith("ERROR Failed request_id=f00d")
    assert rest == ["    ValueError: ask_usr_…", "    2027-01-01 ERROR ?[2Jforged"]


def test_lines_that_cannot_be_written_are_dropped_and_counted():
    reading, writing = os.pipe()
    os.close(reading)
    log = logs.Log(writing, lambda entries: b"line\n" * len(entries), "info")
    for _ in range(50_000):
        log.add({})
    log.close()
    eventually(lambda: log.dropped == 50_000)
    os.close(writing)


def test_metrics_count_requests_and_what_is_waiting(server):
    def figures():
        creates = {"method": "POST", "route": "/v1/actions"}
        return (
            metric(server.url, "requests_total", status="201", **creates),
            metric(server.url, "request_seconds_bucket", le="+Inf", **creates),
            metric(server.url, "actions_open"),
            metric(server.url, "executions_running"),
        )

    before = figures()
    first, *_ = [server.live.ask() for _ in range(3)]
    data(server.reviewer.decide(first, "approve"))
    data(server.live.claim(first))
    assert [now - then for now, then in zip(figures(), before, strict=True)] == [3, 3, 2, 1]


def test_callers_cannot_make_up_labels(server):
    for number, method in enumerate(["GET", "PURGE", "REPORT"]):
        rest_of(send(server.port, f"{method} /made-up/{number} HTTP/1.0\r\n\r\n".encode()))
    labels = [sample.labels for sample in scrape(server.url)]
    assert "made-up" not in str(labels)
    assert {one["method"] for one in labels if one.get("route") == "unmatched"} == {"GET", "OTHER"}


def test_only_an_admin_reads_metrics_by_default(database_url, tmp_path):
    with EmbeddedServer(tmp_path, {"ASKONCE_DATABASE_URL": database_url}) as server:
        for header in ({}, {"Authorization": "Bearer"}, {"Authorization": f"Bearer {METRICS_TOKEN}"}):
            assert refusal(http().get(f"{server.url}/metrics", headers=header)) == (401, "UNAUTHORIZED")
        for caller in (new_source(server), new_person(server)):
            assert refusal(caller.get("/metrics")) == (403, "FORBIDDEN")
        assert "askonce_database_up 1.0" in new_person(server, is_admin=True).get("/metrics").text


def test_the_metrics_token_opens_nothing_else(server):
    response = http().get(f"{server.url}/v1/me/actions", headers={"Authorization": f"Bearer {METRICS_TOKEN}"})
    assert refusal(response) == (401, "UNAUTHORIZED")


def test_a_server_is_ready_until_it_begins_to_stop(database_url, tmp_path):
    with EmbeddedServer(tmp_path, {"ASKONCE_DATABASE_URL": database_url}) as server:
        assert http().get(f"{server.url}/ready").json()["status"] == "ready"
        server.service.signals.drain()
        assert refusal(http().get(f"{server.url}/ready")) == (503, "UNAVAILABLE")
        assert http().get(f"{server.url}/health").status_code == 200
