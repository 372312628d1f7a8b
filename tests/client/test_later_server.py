"""The SDK against a server that sends what it has never seen."""

import json
import pickle
from base64 import b64encode
from dataclasses import replace
from datetime import UTC, datetime

import msgspec
import pytest
import standardwebhooks
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

import askonce
from askonce.protocol.receipts import base64url
from tests.support import later
from tests.support.programs import eventually

IMPATIENT = askonce.Retry(first_pause=0.005, max_pause=0.02, max_seconds=0.3)
SECRET = "whsec_" + b64encode(b"a secret of the later server").decode()


def run(client, **fields):
    with client.gate("Ship?", key="ship", **fields) as approval:
        return approval


def test_work_runs_once_whatever_the_server_has_added(box, proxy, client):
    later.serve(proxy, later.ADDITIONS)
    box.reviewer.approves()
    approval = run(client, subject={"build": 42})
    assert (approval.subject, approval.answer, approval.outcome.status) == (
        {"build": 42},
        "approve",
        "success",
    )
    with pytest.raises(askonce.AlreadyDone) as raised:
        run(client, subject={"build": 42})

    action = pickle.loads(pickle.dumps(raised.value)).action
    assert (action.priority, action.on_expire.type) == ("critical", "escalate")
    assert [block.type for block in action.context] == ["recording", "key_value", "links", "logs"]
    assert (action.context[0]["digest"], action.context[2].items[0].url) == ("sha256:4f1c", "/runs/1")
    assert (action.approval_policy.mode, action.approval_policy.approval_option_id) == ("weighted", None)


def test_new_fields_change_no_result(box, proxy, client):
    later.serve(proxy)
    form = {"type": "form", "label": "Settings", "fields": [{"id": "n", "type": "integer", "label": "N"}]}
    action = client.create("Ship?", interaction=form, context=[{"type": "logs", "content": "ok"}])
    assert client.update(action, priority="high") == box.client.get(action)
    assert client.cancel(action.id) == box.client.get(action)
    for method in ("list", "whoami", "health", "receipt_keys"):
        assert getattr(client, method)() == getattr(box.client, method)()


def test_a_history_keeps_events_of_a_new_type(proxy, client):
    later.serve(proxy, {"type": "action.escalated", "actor": {"type": "rule"}}, of="sequence")
    [event] = client.events(client.create("Ship?"))
    assert (event.type, event.actor.type) == ("action.escalated", "rule")


def test_an_unknown_state_runs_nothing(box, proxy, client):
    box.reviewer.approves()
    later.serve(proxy, later.UNKNOWN_STATE)
    for call in [lambda: run(client), lambda: client.ask("Sure?")]:
        with pytest.raises(askonce.NotUnderstood, match="vetoed"):
            call()
    assert not proxy.requests("POST", "/execution")


def test_an_answer_with_no_verdict_is_no_approval(box, proxy, client):
    box.reviewer.approves()
    later.serve(proxy, later.NO_VERDICT)
    with pytest.raises(askonce.NotUnderstood, match="Upgrade"):
        client.ask("Sure?")


def test_a_claim_that_is_answered_with_an_unknown_state_runs_nothing(box, proxy, client):
    box.reviewer.approves()
    later.serve(proxy, {"state": "queued"}, of="lease_expires_at")
    with pytest.raises(askonce.NotUnderstood, match="queued"):
        run(client)
    assert box.actions()[0].outcome is None


def test_a_wait_ends_at_an_unknown_status(proxy, client):
    later.serve(proxy, {"status": "paused"})
    assert client.wait(client.create("Ship?").id).status == "paused"


@pytest.mark.parametrize(("status", "body"), later.UNREADABLE)
def test_a_wait_ends_on_an_answer_that_it_cannot_read(box, proxy, status, body):
    later.answer_polls(proxy, status, body)
    with askonce.Client(proxy.url, retry=IMPATIENT) as client, pytest.raises(askonce.Unreadable) as raised:
        client.wait(client.create("Ship?").id)
    assert raised.value.details == {"status": status}
    assert (len(proxy.requests("GET")) == 1) == (status == 200)


def test_a_gateways_error_page_is_put_down_to_a_server_that_is_down(box, proxy):
    later.answer_polls(proxy, 502, b"<h1>Bad Gateway</h1>")
    with (
        askonce.Client(proxy.url, retry=IMPATIENT) as client,
        pytest.raises(askonce.Unreadable, match="is down"),
    ):
        client.get(client.create("Ship?").id)


@pytest.mark.parametrize(("status", "body", "times", "max_seconds"), later.PASSING)
def test_a_wait_rides_out_a_restart(box, proxy, status, body, times, max_seconds):
    box.reviewer.approves()
    later.answer_polls(proxy, status, body, times)
    with askonce.Client(proxy.url, retry=replace(IMPATIENT, max_seconds=max_seconds)) as client:
        assert client.ask("Ship?").response.value == "approve"


@pytest.mark.parametrize(
    ("status", "kind"),
    [(403, askonce.Forbidden), (409, askonce.ApiError), (410, askonce.ApiError), (507, askonce.Unavailable)],
)
def test_an_unknown_error_code_is_kept_and_classed_by_its_status(proxy, client, status, kind):
    error = {"error": {"code": "BRAND_NEW", "message": "No.", "details": {"why": 1}, "docs": "/errors"}}
    proxy.rewrite = lambda *_: (status, json.dumps(error).encode())
    with pytest.raises(askonce.ApiError) as raised:
        client.create("Ship?")
    assert (type(raised.value), raised.value.code, raised.value.details) == (kind, "BRAND_NEW", {"why": 1})


class TestWebhooks:
    @pytest.fixture
    def sent(self, box, proxy):
        action = box.client.create("Ship?", options=["approve"], callback_url=f"{proxy.url}/hook")
        box.reviewer.client.decide(action, "approve")
        return json.loads(eventually(lambda: proxy.seen)[0].body)

    def verify(self, event):
        body, now = json.dumps(later.grown(event)), datetime.now(UTC)
        headers = {"webhook-id": event["id"], "webhook-timestamp": str(int(now.timestamp()))}
        headers["webhook-signature"] = standardwebhooks.Webhook(SECRET).sign(event["id"], now, body)
        return askonce.verify_webhook(body, headers, SECRET)

    def test_additions_are_passed_over(self, sent):
        sent["data"]["omitted"] = ["attachments"]
        answer = self.verify(sent).data
        assert (answer.approved, answer.response.value) == (True, "approve")

    def test_an_unknown_type_or_verdict_is_no_approval(self, sent):
        for event in (
            sent | {"type": "action.revoked"},
            sent | {"data": sent["data"] | {"verdict": "vetoed"}},
        ):
            answer = self.verify(event).data
            assert (answer.action_id, answer.approved) == (sent["data"]["action_id"], False)

    def test_an_event_about_something_else_is_accepted(self, sent):
        event = self.verify(sent | {"type": "watch.missed", "data": {"watch_id": "wat_1"}})
        assert (event.type, event.data.watch_id, event.data.environment) == ("watch.missed", "wat_1", None)


class TestReceipts:
    @pytest.fixture
    def verify(self, box):
        """Signs a real receipt's claims again, changed, with a key that stands beside keys of other kinds."""
        action = box.client.create("Ship?", options=["approve"], subject={"build": 42})
        receipt = box.reviewer.client.decide(action, "approve").receipt
        claims = msgspec.to_builtins(askonce.verify_receipt(receipt, box.client.receipt_keys()))
        key = Ed25519PrivateKey.generate()
        ours = {
            "kty": "OKP",
            "crv": "Ed25519",
            "kid": "k",
            "x": base64url(key.public_key().public_bytes_raw()),
        }
        keys = later.grown({"keys": [{"kty": "AKP", "kid": "new", "pub": "…"}, ours]})

        def verify(changes, header=None, **required):
            header = {"alg": "EdDSA", "typ": "actionbox-decision-receipt", "kid": "k", "v": 1} | (
                header or {}
            )
            parts = (json.dumps(later.grown(part)).encode() for part in (header, claims | changes))
            signed = ".".join(map(base64url, parts))
            return askonce.verify_receipt(
                f"{signed}.{base64url(key.sign(signed.encode()))}", keys, **required
            )

        return verify

    def test_additions_are_passed_over(self, verify):
        changes = {name: later.ADDITIONS[name] for name in ("approval_policy", "approval_progress")}
        changes |= {"resolution_method": "passkey", "gate": {"key": "ship", "sequence": 7}}
        assert verify(changes, subject={"build": 42}).gate.key == "ship"

    @pytest.mark.parametrize("field", ["status", "resolved_by_type", "verdict"])
    def test_an_unknown_state_is_no_approval(self, verify, field):
        for required in ({}, {"option_id": "approve"}):
            with pytest.raises(askonce.InvalidReceipt):
                verify({field: "vetoed"}, **required)

    def test_one_signed_before_there_were_verdicts_still_verifies(self, verify):
        assert verify({"verdict": None}).approved
        with pytest.raises(askonce.InvalidReceipt):
            verify({"verdict": None, "approved": False, "rejected": True}, option_id="approve")

    @pytest.mark.parametrize(
        "header", [{"v": 3}, {"alg": "ML-DSA-65"}, {"typ": "checkpoint"}, {"kid": "new"}]
    )
    def test_another_kind_of_signature_is_refused(self, verify, header):
        with pytest.raises(askonce.InvalidReceipt):
            verify({}, header)
