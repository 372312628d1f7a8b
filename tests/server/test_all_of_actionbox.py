"""Every method of ActionBox's SDK and every command of its CLI, unchanged.

Both lists are read from the installed clients, so one that is not tried here fails the test. The features'
own tests look closer. Both clients default to a hosted service, so every use sets the URL.
"""

import inspect
import json
import re
import subprocess
import sys
from pathlib import Path

import actionbox
import pytest

from askonce.server.embedded import EmbeddedServer
from tests.support.conversation import RETRY, press, question
from tests.support.receiver import Receiver
from tests.support.server import OPTIONS, answered_by, data, http, new_person

BRIEF = {"reason": "r", "proposed_change": "c", "risk_level": "low", "reversibility": "reversible"}
LOGS = [{"type": "logs", "content": "ok"}]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with EmbeddedServer(tmp_path_factory.mktemp("data"), {"ASKONCE_CALLBACK_ALLOW": "127.0.0.1"}) as server:
        yield server


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


def public_code():
    """By name, the code of each public function, method and property."""
    found = {}
    for name in actionbox.__all__:
        exported = getattr(actionbox, name)
        members = vars(exported).items() if inspect.isclass(exported) else [("", exported)]
        for member, value in members:
            function = value.fget if isinstance(value, property) else value
            if inspect.isfunction(function) and not member.startswith("_"):
                found[f"{name}.{member}"] = function.__code__
    return found


def test_every_method_of_the_sdk(server, source, person, receiver):
    called, before = set(), sys.getprofile()
    sys.setprofile(lambda frame, event, _: called.add(frame.f_code))
    try:
        with (
            actionbox.Actionbox(source.secret, base_url=server.url) as client,
            actionbox.Actionbox(source.test.secret, base_url=server.url) as testing,
        ):
            decide_and_report(server, client, person)
            converse(client, person, receiver)
            close_as_the_source(testing)
            keep_a_watch(client)
            follow_a_run(client)
    finally:
        sys.setprofile(before)
    assert len(public := public_code()) > 60
    assert [name for name, code in public.items() if code not in called] == []


def decide_and_report(server, client, person):
    other = new_person(server)
    action = client.ask(
        title="Ship?",
        options=["Approve", "Reject"],
        wait=False,
        visibility="restricted",
        reviewer_emails=[person.email, other.email],
        approval_policy={"mode": "any"},
    )
    assert (action.environment, action.visibility, len(action.reviewers)) == ("live", "restricted", 2)
    assert (action.approval_policy["mode"], action.interaction["type"]) == ("any", "single_choice")
    data(person.decide(action.data, "approve"))
    assert (action.wait(), action.decision, action.response["value"]) == ("approve",) * 3
    assert (action.resolved_by, action.approval_progress["state"]) == ("user", "approved")
    keys = http().get(f"{server.url}/.well-known/actionbox-receipt-keys.json").json()
    assert client.verify_receipt(action.receipt, keys, expected_fingerprint=action.fingerprint)
    reported = action.report_outcome("success")
    bound = {"action_version": action.action_version, "fingerprint": action.fingerprint}
    assert client.actions.report_outcome(action.id, status="success", **bound)["id"] == reported["id"]
    assert action.refresh().outcome["status"] == "success"


def converse(client, person, receiver):
    controls = [
        actionbox.control("retry", "Retry", destructive=True),
        actionbox.link("l", "Logs", receiver.url),
    ]
    action = client.actions.create(
        title="Stuck", options=OPTIONS, controls=controls, callback_url=receiver.url
    )
    assert [control["kind"] for control in action.controls] == ["callback", "link"]
    data(press(person, action.data))
    press_id = receiver.wait_for()[0].json["data"]["control_request_id"]
    for status, message in [("running", "1 of 2"), ("running", "2 of 2"), ("succeeded", None)]:
        assert (
            client.actions.report_control_result(press_id, status, message=message)["result_message"]
            == message
        )
    assert client.get(action.id).control_requests[0]["status"] == "succeeded"

    question(person, action.data)
    assert action.refresh().context_request["question"] == "Why?"
    declined = client.actions.mark_context_unavailable(action.id, "Secret", "sensitive")
    assert (declined.context_request["status"], declined.action_version) == ("unavailable", 1)
    question(person, action.data)
    assert client.actions.update(action.id, context=LOGS).context_request["status"] == "provided"


def close_as_the_source(client):
    for name in (one for one in actionbox.__all__ if one.endswith("decision_context")):
        brief = getattr(actionbox, name)(**BRIEF)
        action = client.create(title=name, options=OPTIONS, decision_context=brief)
        assert client.actions.resolve(action.id, "approve", "Green").resolved_by == "source"
    assert client.cancel(client.create(title="Notice").id).status == "cancelled"


def keep_a_watch(client):
    watch = client.watches.create(name="Backup", schedule_type="interval", interval_seconds=3600)
    actionbox.send_heartbeat(client.watches.rotate_token(watch.id).heartbeat_url)
    assert [(one.name, one.status) for one in client.watches.list()] == [("Backup", "healthy")]
    assert (client.watches.pause(watch.id).status, client.watches.resume(watch.id).status) == (
        "paused",
        "healthy",
    )
    client.watches.archive(watch.id)
    assert client.watches.list() == []


def follow_a_run(client):
    run = client.runs.start(external_id="nightly 7", agent_name="fixer", title="Fix it").progress(
        stage="tests"
    )
    assert (run.progress_sequence, run.stalled, run.stall_action_id) == (1, False, None)
    assert client.runs.get(run.complete().id).status == "succeeded"


def test_every_command_of_the_cli(server, source, person, receiver, tmp_path):
    tried = set()

    def cli(*arguments, input=""):
        environ = {"ACTIONBOX_API_URL": server.url, "HOME": str(tmp_path)}
        command = [Path(sys.executable).with_name("actionbox"), *arguments]
        done = subprocess.run(command, env=environ, input=input, capture_output=True, text=True, timeout=60)
        assert (done.returncode, "warning" in done.stderr.lower()) == (0, False), done.stdout + done.stderr
        tried.update([arguments[0], " ".join(arguments[:2])])
        return done.stdout + done.stderr * ("--help" in arguments)

    def newest():
        return data(source.get("/v1/source/actions"))[0]

    cli("configure", "--base-url", server.url, "--token-stdin", input=source.secret)
    cli("doctor")
    assert "0.2.1" in cli("version")
    asking = ["ask", "Deploy?", "--option", "approve", "--option", "reject"]
    waited = answered_by(person, source, lambda: cli(*asking, "--wait", "--quiet"), option_id="reject")
    assert waited.strip() == "reject"

    cli(
        *asking, "--controls-json", json.dumps([RETRY | {"kind": "callback"}]), "--callback-url", receiver.url
    )
    data(press(person, action := newest()))
    question(person, action)
    assert "Why?" in cli("get", action["id"], "--json")
    cli("update", action["id"], "--context-unavailable", "Secret", "--context-unavailable-code", "sensitive")
    assert newest()["context_request"]["reason_code"] == "sensitive"
    question(person, action)
    cli("update", action["id"], "--context-json", json.dumps(LOGS))
    assert newest()["context_request"]["status"] == "provided"
    cli("cancel", action["id"])
    assert newest()["status"] == "cancelled"
    cli("send", "Backup finished")
    cli("resolve", newest()["id"], "--reason", "Seen")
    assert newest()["status"] == "resolved"

    made = json.loads(cli("watch", "create", "Backup", "--json"))
    made = made.get("data", made)
    cli("run", "--watch-url", made["heartbeat_url"], "--", sys.executable, "-c", "pass")
    assert "healthy" in cli("watch", "list")
    for step in ("pause", "resume", "rotate-token", "archive"):
        cli("watch", step, made["id"])
    assert data(source.get("/v1/source/watches")) == []

    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    calls = [{"id": 1, "method": "initialize", "params": hello}, {"id": 2, "method": "tools/list"}]
    assert "take_execution" in cli(
        "mcp", input="".join(json.dumps({"jsonrpc": "2.0"} | one) + "\n" for one in calls)
    )

    commands = re.findall(r"^  (\w+)  ", cli("--help").partition("Commands:")[2], re.M)
    commands += [f"watch {one}" for one in re.search(r"watch <(.*?)>", cli("watch", "--help"))[1].split("|")]
    assert len(commands) > 15
    assert [command for command in commands if command not in tried] == []
