import json
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from askonce.protocol.alertmanager import Alert, AlertGroup
from askonce.protocol.canonical import canonical_json
from askonce.protocol.decoding import decode_body
from askonce.protocol.requests import CreateAction
from askonce.server.features.alerts.rules.groups import question
from tests.support.pages import Visitor, text_of
from tests.support.programs import eventually, free_port, is_listening, require
from tests.support.server import data, http, new_source, refusal

PATH = "/v1/integrations/alertmanager"


def labels(instance):
    return {"alertname": "DiskFull", "instance": instance, "severity": "critical"}


def group(*firing, recovered=(), used="91%", **also):
    alerts = [
        {"status": status, "labels": labels(instance), "annotations": {"summary": used}, "novel": [1]} | also
        for status, instances in (("firing", firing), ("resolved", recovered))
        for instance in instances
    ]
    status = "firing" if firing else "resolved"
    key = '{}:{alertname="DiskFull"}'
    return {"version": "4", "groupKey": key, "status": status, "alerts": alerts, "unheardOf": None}


def send(source, body, **params):
    result = data(source.post(PATH, body, params=params))
    return result["result"], {"id": result["action_id"]}


@pytest.fixture
def channel(admin, source, receiver):
    return admin.listen(receiver, source_id=source.id)


def test_a_group_is_one_action_and_readings_are_identical_repeats(server):
    source = new_source(server, require_idempotency_key=True, required_approvals=2)
    result, action = send(source, group("db1", "db2"))
    first = source.read(action)
    assert (result, first["title"], first["priority"]) == ("opened", "DiskFull: 2 alerts firing", "urgent")
    assert [block["items"] for block in first["context"]] == [
        {"alertname": "DiskFull", "severity": "critical"},
        {"instance": "db1"},
        {"instance": "db2"},
    ]
    assert send(source, group("db2", "db1", recovered=["db3"], used="97%")) == ("repeated", action)
    assert source.read(action)["metadata"]["alerts"][0]["annotations"] == {"summary": "97%"}
    assert send(source, group("db1", recovered=["db2"])) == ("changed", action)
    assert source.read(action)["title"] == "DiskFull (instance=db1) is firing"

    assert send(source, group(recovered=["db1"])) == ("closed", action)
    closed = source.read(action)
    assert (closed["status"], closed["response"], closed["resolved_by_type"]) == ("resolved", None, "source")
    assert send(source, group(recovered=["db1"])) == ("ignored", {"id": None})


def test_flapping_pages_again_only_after_the_hold_down(server, source, admin, channel, receiver):
    send(source, group("db1"))
    admin.settled(channel)
    for _ in range(3):
        send(source, group(recovered=["db1"]))
        server.advance_clock(120)
        result, action = send(source, group("db1"))
        assert (result, source.read(action)["status"]) == ("opened", "open")
    assert [delivery["attempts"] for delivery in admin.log(channel)] == [1, 0, 0, 0]
    server.advance_clock(900 - 360)
    assert [status for _, status in admin.settled(channel)] == ["sent", "skipped", "skipped", "sent"]
    assert len(receiver.received) == 2


def test_one_flapping_alert_is_held_but_a_new_one_pages_at_once(server, source, admin, channel, receiver):
    send(source, group("db1", "db2"))
    admin.settled(channel)
    for instances in (["db1"], ["db1", "db2"]) * 2:
        send(source, group(*instances))
    send(source, group("db1", "db2", "db3"))
    assert receiver.wait_for(2)[1].json["title"] == "Changed: DiskFull: 3 alerts firing"
    server.advance_clock(900)
    admin.settled(channel)
    assert len(receiver.received) == 2


@pytest.mark.parametrize(("hold_down", "quiet_for"), [(900, 901), (0, 0)])
def test_after_the_hold_down_a_relapse_pages_at_once(server, source, admin, channel, hold_down, quiet_for):
    send(source, group("db1"))
    admin.settled(channel)
    send(source, group(recovered=["db1"]))
    server.advance_clock(quiet_for)
    send(source, group("db1"), hold_down_seconds=hold_down)
    assert admin.settled(channel) == [("new", "sent")] * 2


@pytest.mark.parametrize("until", ["2999-01-01T00:00:00Z", "9999-12-31T23:59:59-23:00"])
def test_no_window_outlasts_the_hold_down(source, admin, channel, until):
    _, action = send(source, group("db1", "db2"))
    send(source, group("db1"))
    metadata = source.read(action)["metadata"]
    data(source.patch(action, metadata=metadata | {"hold_down": metadata["hold_down"] | {"until": until}}))
    send(source, group("db1", "db2"))
    assert {status for _, status in admin.settled(channel, 3)} == {"sent"}


def test_firing_again_after_a_silence_is_told_once(server, source, admin, channel, receiver):
    def fire(minute):
        return send(source, group("db1", startsAt=f"2026-01-01T10:{minute:02}:00.123456789Z"))

    _, action = fire(0)
    admin.settled(channel)
    assert [fire(minute)[0] for minute in (0, 30, 30, 29, 30)] == ["repeated", "changed", *["repeated"] * 3]
    admin.settled(channel)
    assert receiver.received[1].json["title"] == "Changed: DiskFull (instance=db1) is firing again"

    assert fire(32)[0] == fire(34)[0] == "changed"
    assert [one["attempts"] for one in admin.log(channel)] == [1, 1, 0, 0]
    server.advance_clock(900)
    admin.settled(channel)
    assert len(receiver.received) == 3

    assert send(source, group(recovered=["db1"], endsAt="2026-01-01T10:33:00Z"))[0] == "ignored"
    assert send(source, group(recovered=["db1"], endsAt="2026-01-01T10:35:00Z")) == ("closed", action)


def test_alerts_that_were_left_out_count_as_firing(source, admin, channel, receiver):
    _, action = send(source, group("db1", "db2") | {"truncatedAlerts": 3})
    admin.settled(channel)
    assert send(source, group(recovered=["db1", "db2"]) | {"truncatedAlerts": 3}) == ("changed", action)
    cut = source.read(action)
    assert (cut["status"], cut["title"], cut["priority"]) == (
        "open",
        "DiskFull: up to 3 alerts firing",
        "urgent",
    )
    send(source, group(recovered=["db1", "db2"]) | {"truncatedAlerts": 4})
    assert [request.json["title"] for request in receiver.wait_for(2)] == [
        "DiskFull: up to 5 alerts firing",
        "Changed: DiskFull: up to 4 alerts firing",
    ]


def test_the_page_gives_the_alerts_words_first_whatever_its_metadata(server, source, person):
    notes = {
        "summary": "<b>Disk</b> is full",
        "description": "On db1.",
        "runbook_url": "https://wiki.example/disk",
    }
    _, action = send(source, group("db1", annotations=notes, generatorURL="javascript:alert(1)"))
    with Visitor(server, person) as visitor:
        page = visitor.get(f"/actions/{action['id']}")
        words = text_of(page)
        places = [words.index(one) for one in ("<b>Disk</b> is full", "On db1.", "Runbook", "Labels")]
        assert places == sorted(places)
        assert ('href="https://wiki.example/disk"' in page.text, 'href="javascript' in page.text) == (
            True,
            False,
        )
        for alerts in (
            7,
            "text",
            {"a": 1},
            [1, {"annotations": [2]}, {"annotations": {"summary": {}, "x": 3}}],
        ):
            data(source.patch(action, metadata={"alerts": alerts, "alertmanager_url": 1}))
            assert visitor.get(f"/actions/{action['id']}").status_code == 200
            assert send(source, group("db1"))[0] == "repeated"


def test_a_huge_group_is_cut_to_fit_and_still_changes(source):
    body = group(*(f"db{number}" for number in range(3000))) | {"groupKey": "k" * 50_000}
    for alert in body["alerts"][:200]:
        alert["labels"]["query"] = "\x00é" * 2000
    assert len(json.dumps(body)) > 4_000_000
    _, action = send(source, body)
    assert len(json.dumps(source.read(action))) < 512 * 1024
    assert send(source, body)[0] == "repeated"
    for alert in body["alerts"][0], body["alerts"][-1]:
        alert["labels"]["query"] = "\x00é" * 2000 + "!"
        assert send(source, body)[0] == "changed"


@pytest.mark.parametrize("body", [b"", b"[]", b'{"title": "x"}', b'{"x":' + b"[" * 100_000])
def test_what_is_no_alert_group_is_refused(source, body):
    assert refusal(source.post(PATH, body)) == (422, "VALIDATION_ERROR")


_LABELS = st.dictionaries(st.sampled_from(["alertname", "severity"]) | st.text(), st.text(), max_size=4)


@given(st.lists(st.builds(Alert, labels=_LABELS, annotations=_LABELS), max_size=4), _LABELS)
def test_any_group_makes_a_valid_request_whatever_its_order(alerts, group_labels):
    asked, mirrored = (
        question(AlertGroup("key", "firing", one, group_labels)) for one in (alerts, alerts[::-1])
    )
    decode_body(canonical_json(asked), CreateAction)
    assert (asked.title, asked.priority, asked.context) == (
        mirrored.title,
        mirrored.priority,
        mirrored.context,
    )


@pytest.fixture
def alertmanager(tmp_path, source):
    """Gives a function that posts to its API. It sends at most two alerts of a group."""
    hook = {
        "url": source.url + PATH,
        "http_config": {"authorization": {"credentials": source.secret}},
        "max_alerts": 2,
    }
    timing = {"group_wait": "0s", "group_interval": "200ms", "repeat_interval": "200ms"}
    config = {
        "route": {"receiver": "askonce", "group_by": ["alertname"], **timing},
        "receivers": [{"name": "askonce", "webhook_configs": [hook]}],
    }
    (tmp_path / "config.yml").write_text(json.dumps(config))
    port = free_port()
    command = [
        require("prometheus-alertmanager", "prometheus-alertmanager"),
        f"--config.file={tmp_path / 'config.yml'}",
        f"--storage.path={tmp_path}",
        f"--web.listen-address=127.0.0.1:{port}",
        "--cluster.listen-address=",
    ]
    with subprocess.Popen(command) as process:
        try:
            eventually(lambda: is_listening(port))
            yield (
                lambda path, body: (
                    http().post(f"http://127.0.0.1:{port}/api/v2/{path}", json=body).raise_for_status()
                )
            )
        finally:
            process.kill()


def ago(seconds):
    return (datetime.now(UTC) - timedelta(seconds=seconds)).isoformat()


def titled(source, title):
    return eventually(
        lambda: [one for one in data(source.get("/v1/source/actions")) if one["title"] == title]
    )


def test_a_real_alertmanager_fires_again_after_a_silence(source, admin, channel, receiver, alertmanager):
    alertmanager("alerts", [{"labels": labels("db1"), "startsAt": ago(600)}])
    receiver.wait_for()
    matchers = [{"name": "alertname", "value": "DiskFull", "isRegex": False}]
    silence = {
        "matchers": matchers,
        "startsAt": ago(0),
        "endsAt": ago(-1),
        "createdBy": "test",
        "comment": "-",
    }
    alertmanager("silences", silence)
    alertmanager("alerts", [{"labels": labels("db1"), "startsAt": ago(600), "endsAt": ago(300)}])
    alertmanager("alerts", [{"labels": labels("db1"), "startsAt": ago(60)}])
    assert receiver.wait_for(2)[1].json["title"] == "Changed: DiskFull (instance=db1) is firing again"


def test_a_real_alertmanager_cuts_a_group_to_its_recovered_alerts(source, alertmanager):
    alerts = [{"labels": labels(f"db{number}"), "startsAt": ago(60)} for number in range(5)]
    alertmanager("alerts", alerts)
    [action] = titled(source, "DiskFull: up to 5 alerts firing")
    alertmanager("alerts", [one | {"endsAt": ago(0)} for one in alerts[:2]])
    titled(source, "DiskFull: up to 3 alerts firing")
    assert source.read(action)["status"] == "open"


def test_a_real_alertmanager_opens_repeats_and_closes(source, admin, channel, receiver, alertmanager):
    def actions():
        return data(source.get("/v1/source/actions"))

    started = {"labels": labels("db1"), "startsAt": ago(60)}
    alertmanager(
        "alerts",
        [started | {"annotations": {"summary": "91% used"}, "generatorURL": "http://127.0.0.1/graph"}],
    )
    [first] = eventually(actions)
    assert first["metadata"]["alerts"][0]["generator_url"] == "http://127.0.0.1/graph"
    alertmanager("alerts", [started | {"annotations": {"summary": "97% used"}}])
    eventually(lambda: "97% used" in str(actions()))
    admin.settled(channel)

    alertmanager("alerts", [started | {"endsAt": ago(0)}])
    assert source.read(first, wait_seconds=30)["status"] == "resolved"
    [last] = actions()
    assert (last["content_fingerprint"], last["response"]) == (first["content_fingerprint"], None)
    assert [request.json["title"] for request in receiver.received] == ["DiskFull (instance=db1) is firing"]
