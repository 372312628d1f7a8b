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
from tests.support.programs import eventually, free_port, is_listening, require
from tests.support.server import data, http, new_source, refusal

PATH = "/v1/integrations/alertmanager"


def labels(instance):
    return {"alertname": "DiskFull", "instance": instance, "severity": "critical"}


def group(*firing, recovered=(), used="91%"):
    alerts = [
        {"status": status, "labels": labels(instance), "annotations": {"summary": used}, "novel": [1]}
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
    hook = {"url": source.url + PATH, "http_config": {"authorization": {"credentials": source.secret}}}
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
                lambda **alert: (
                    http().post(f"http://127.0.0.1:{port}/api/v2/alerts", json=[alert]).raise_for_status()
                )
            )
        finally:
            process.kill()


def test_a_real_alertmanager_opens_repeats_and_closes(source, admin, channel, receiver, alertmanager):
    def actions():
        return data(source.get("/v1/source/actions"))

    started = {"labels": labels("db1"), "startsAt": (datetime.now(UTC) - timedelta(minutes=1)).isoformat()}
    alertmanager(**started, annotations={"summary": "91% used"}, generatorURL="http://127.0.0.1/graph")
    [first] = eventually(actions)
    assert first["metadata"]["alerts"][0]["generator_url"] == "http://127.0.0.1/graph"
    alertmanager(**started, annotations={"summary": "97% used"})
    eventually(lambda: "97% used" in str(actions()))
    admin.settled(channel)

    alertmanager(**started, endsAt=datetime.now(UTC).isoformat())
    assert source.read(first, wait_seconds=30)["status"] == "resolved"
    [last] = actions()
    assert (last["content_fingerprint"], last["response"]) == (first["content_fingerprint"], None)
    assert [request.json["title"] for request in receiver.received] == ["DiskFull (instance=db1) is firing"]
