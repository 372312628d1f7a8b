"""ActionBox's own SDK and CLI, unchanged. Both default to a hosted service, so every use sets the URL."""

import json
import subprocess
import sys
from pathlib import Path

import actionbox
import pytest

from tests.support.server import OPTIONS, answered_by, data, http, new_person


@pytest.fixture
def connect(server):
    return lambda caller: actionbox.Actionbox(caller.secret, base_url=server.url)


@pytest.fixture
def cli(server, tmp_path):
    def run(caller, *arguments):
        environ = {"ACTIONBOX_API_URL": server.url, "ACTIONBOX_TOKEN": caller.secret, "HOME": str(tmp_path)}
        command = [Path(sys.executable).with_name("actionbox"), *arguments]
        done = subprocess.run(command, env=environ, capture_output=True, text=True, timeout=60)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def public_keys(server):
    return http().get(f"{server.url}/.well-known/actionbox-receipt-keys.json").json()


def test_the_sdk_asks_and_waits(connect, source, person):
    client = connect(source)
    assert (
        answered_by(
            person,
            source,
            lambda: client.ask(title="Ship?", options=["Approve", "Reject"]),
            option_id="approve",
        )
        == "approve"
    )
    rating = {"type": "rating", "value": 4}
    assert (
        answered_by(
            person,
            source,
            lambda: client.ask(title="Rate", interaction={"type": "rating", "label": "How?"}),
            response=rating,
        )
        == rating
    )


def test_the_sdk_creates_updates_resolves_cancels_and_reports(connect, source):
    client = connect(source.test)
    context = actionbox.decision_context(
        reason="r", proposed_change="c", risk_level="low", reversibility="reversible"
    )
    action = client.create(title="Ship?", options=OPTIONS, idempotency_key="k", decision_context=context)
    assert (
        client.create(title="Ship?", options=OPTIONS, idempotency_key="k", decision_context=context).id
        == action.id
    )
    assert client.update(action.id, title="Ship now?", expires_at=None).action_version == 2
    resolved = client.resolve(action.id, "approve", "Green")
    assert (resolved.decision, resolved.resolved_by) == ("approve", "source")
    assert resolved.report_outcome("success", duration_ms=5)["action_id"] == action.id
    assert resolved.refresh().outcome["status"] == "success"
    assert client.cancel(client.create(title="Notice").id).status == "cancelled"
    with pytest.raises(actionbox.ActionboxError) as refused:
        client.create(title="Other", idempotency_key="k")
    assert (refused.value.status, refused.value.code) == (409, "IDEMPOTENCY_KEY_REUSED")


def test_the_sdk_verifies_a_receipt_which_says_who_approved_what(server, source, person):
    action = data(person.decide(source.ask(subject={"order": 1841}), "approve"))
    claims = actionbox.verify_decision_receipt(
        action["receipt"],
        public_keys(server),
        expected_action_id=action["id"],
        expected_fingerprint=action["fingerprint"],
    )
    assert (claims["receipt_version"], claims["option_id"], claims["subject"]) == (
        1,
        "approve",
        {"order": 1841},
    )
    assert (claims["resolved_by"], claims["content_fingerprint"]) == (
        person.id,
        action["content_fingerprint"],
    )


def test_the_sdk_verifies_the_receipt_of_a_vote(server, connect, source):
    team = [new_person(server), new_person(server)]
    fields = {"visibility": "restricted", "reviewer_emails": [person.email for person in team]}
    action = connect(source).create(title="Ship?", options=OPTIONS, approval_policy={"mode": "all"}, **fields)
    for person in team:
        data(person.decide(action.data, "approve"))
    assert action.wait() == "approve"
    claims = actionbox.verify_decision_receipt(action.receipt, public_keys(server))
    assert (claims["receipt_version"], claims["resolution_method"]) == (2, "approval_policy")
    assert [vote["reviewer_user_id"] for vote in claims["approval_progress"]["votes"]] == [
        person.id for person in team
    ]


def test_old_receipts_verify_after_a_rotation_until_their_key_is_withdrawn(server, source, person, admin):
    old = data(person.decide(source.ask(), "approve"))["receipt"]
    new_key, old_key = data(admin.post("/v1/admin/receipt-keys", key="rotate"))["keys"]
    new = data(person.decide(source.ask(), "approve"))["receipt"]
    assert actionbox.verify_decision_receipt(new, [new_key])
    assert actionbox.verify_decision_receipt(old, public_keys(server))
    assert admin.request("DELETE", f"/v1/admin/receipt-keys/{new_key['kid']}", key="a").status_code == 409
    data(admin.request("DELETE", f"/v1/admin/receipt-keys/{old_key['kid']}", key="b"))
    with pytest.raises(actionbox.ReceiptVerificationError):
        actionbox.verify_decision_receipt(old, public_keys(server))


def test_the_cli_asks_and_waits(cli, source, person):
    arguments = ["ask", "Deploy?", "--option", "approve", "--option", "reject", "--wait", "--json"]
    printed = json.loads(answered_by(person, source, lambda: cli(source, *arguments), option_id="reject"))
    assert (printed["status"], printed["decision"]) == ("resolved", "reject")


def test_the_cli_sends_updates_resolves_and_cancels(cli, source):
    caller = source.test
    cli(caller, "doctor")
    cli(caller, "send", "Backup finished", "--dedupe-key", "backup")
    cli(caller, "ask", "Deploy?", "--option", "approve", "--option", "reject")
    question, notice = data(caller.get("/v1/source/actions"))
    cli(caller, "update", question["id"], "--context-json", '[{"type": "logs", "content": "ok"}]')
    cli(caller, "resolve", question["id"], "--option", "approve")
    cli(caller, "cancel", notice["id"])
    assert "resolved" in cli(caller, "get", question["id"], "--json")
    assert caller.read(question)["context"] == [{"type": "logs", "content": "ok"}]
    assert (caller.read(question)["resolution_option_id"], caller.read(notice)["status"]) == (
        "approve",
        "cancelled",
    )
