"""One verdict, on the Action, its receipt and its webhook."""

import base64
import json

import pytest

from tests.support.receiver import Receiver
from tests.support.server import data, message, refusal

FORM = {"type": "form", "label": "Limits", "fields": [{"id": "why", "type": "text", "label": "Why?"}]}
FILLED = {"type": "form", "values": {"why": "A hotfix"}}


@pytest.fixture(scope="module")
def variables():
    return {"ASKONCE_CALLBACK_ALLOW": "127.0.0.1"}


def options(*ids):
    return [{"id": one, "label": one} for one in ids]


@pytest.mark.parametrize(
    ("ids", "fields", "chosen", "verdict"),
    [
        (("ship", "abort"), {}, "abort", "rejected"),
        (("ship", "abort"), {}, "ship", "approved"),
        (("Yes", "No"), {}, "No", "rejected"),
        (("ship", "reject"), {"approval_policy": {"mode": "any"}}, "ship", "approved"),
        (("approve", "later", "decline"), {}, "later", "answered"),
        (("approve", "later", "decline"), {}, "decline", "rejected"),
        (("canary", "full", "deny"), {}, "canary", "answered"),
        (("canary", "full", "deny"), {"approval_option_id": "canary"}, "canary", "approved"),
        (("ship", "hold"), {}, "hold", "answered"),
    ],
)
def test_the_action_its_receipt_and_its_webhook_agree(source, person, ids, fields, chosen, verdict):
    with Receiver() as receiver:
        action = source.ask(options=options(*ids), callback_url=receiver.url, **fields)
        assert action["verdict"] == "pending"
        closed = data(person.decide(action, chosen))
        [webhook] = receiver.wait_for()
    claims = claims_of(closed["receipt"])
    for told in (claims, webhook.json["data"]):
        assert (told["verdict"], told["approved"], told["rejected"]) == (
            verdict,
            verdict == "approved",
            verdict == "rejected",
        )
    assert (closed["verdict"], closed["state"]) == (verdict, verdict)
    assert source.claim(action).is_success == (verdict == "approved")


def claims_of(receipt):
    return json.loads(base64.urlsafe_b64decode(receipt.split(".")[1] + "=="))


def test_a_webhook_says_what_was_asked(source, person):
    asked = {"title": "Refund?", "subject": {"cents": 4200}, "metadata": {"order": 7}}
    with Receiver() as receiver:
        data(person.decide(source.gate("refund-7", callback_url=receiver.url, **asked)["action"], "approve"))
        [webhook] = receiver.wait_for()
    assert webhook.json["data"].items() >= (asked | {"gate": {"key": "refund-7"}}).items()


def test_a_machines_yes_is_no_answer(source):
    closed = data(source.test.act(source.test.ask(), "resolve", option_id="approve"))
    assert (closed["verdict"], claims_of(closed["receipt"])["approved"]) == ("not_answered", False)


def test_a_gate_on_a_form_is_approved_by_filling_it_and_can_be_rejected(source, person):
    filled, refused = (source.gate(key, interaction=FORM)["action"] for key in "ab")
    assert data(person.decide(filled, response=FILLED))["verdict"] == "approved"
    assert data(person.decide(refused, reject=True, reason="Not today"))["verdict"] == "rejected"
    assert source.look("b")["message"] == f"Rejected by {person.email}: Not today. Attempt 2 asks afresh."
    assert refusal(source.claim(refused)) == (409, "NOT_APPROVED")


def test_reject_takes_a_questions_own_no_and_is_refused_where_there_is_none(source, person):
    closed = data(person.decide(source.ask(options=options("ship", "abort")), reject=True))
    assert closed["resolution_option_id"] == "abort"
    form = source.ask(interaction=FORM)
    assert "no way to say no" in message(person.decide(form, reject=True))
    assert data(person.decide(form, response=FILLED))["verdict"] == "answered"


@pytest.mark.parametrize("named", ["abort", "missing"])
def test_the_approval_must_be_an_option_that_is_no_rejection(source, named):
    assert "approval_option_id" in message(
        source.create(options=options("go", "abort"), approval_option_id=named)
    )


def test_a_gate_that_no_answer_would_clear_asks_nobody(source):
    assert "clears the work" in message(source.ask_gate("a", options=options("canary", "full")))
