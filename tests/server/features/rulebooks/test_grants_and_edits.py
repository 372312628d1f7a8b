"""Approving "the same for a while", and amending a subject before approving it."""

import pytest

from tests.server.features.actions.test_verdicts import claims_of
from tests.support.groups import set_policy
from tests.support.pages import text_of
from tests.support.rules import SMALL, refund, rule, set_rules
from tests.support.server import data, message, new_person, refusal

SHELL = {"decision_class": "shell", "run_id": "chat-1"}


@pytest.fixture
def granted(source, admin, person):
    data(
        set_rules(
            admin,
            source,
            rule("rm", 'subject.line.contains("rm ")', "reject"),
            rule("tools", "true", "ask", grants=True),
        )
    )
    data(person.decide(source.ask(**SHELL, subject={"line": "ls"}), "approve", grant_seconds=3600))
    [grant] = [one for one in data(person.get("/v1/me/grants")) if one["source_id"] == source.id]
    return grant


def call(source, line="pwd", **fields):
    return source.ask(**SHELL | fields, subject={"line": line})


def test_a_grant_approves_its_kind_for_a_while_and_is_named(server, source, person, granted):
    action = call(source)
    assert (action["verdict"], action["ruling"]["grant_id"], action["resolved_by_type"]) == (
        "approved",
        granted["id"],
        "system",
    )
    data(source.claim(action), 201)
    others = [
        {"decision_class": "edit"},
        {"run_id": "chat-2"},
        {"requested_by": person.email},
        {"line": None},
        {"reviewer_emails": [person.email]},
    ]
    assert {call(source, **fields)["verdict"] for fields in others} == {"pending"}
    assert (call(source, "rm -r /")["verdict"], call(source.test)["verdict"]) == ("rejected", "pending")
    server.advance_clock(3600)
    assert call(source)["verdict"] == "pending"


def test_ending_a_grant_revokes_what_has_not_begun(source, visitor, granted):
    unspent = call(source)
    assert "shell" in text_of(visitor.get("/account/grants"))
    assert "has ended" in text_of(
        visitor.submit("/account/grants", "/account/grants", grant_id=granted["id"])
    )
    assert (source.read(unspent)["state"], call(source)["verdict"]) == ("revoked", "pending")


def test_revoking_the_approval_that_gave_a_grant_ends_it(source, person, granted):
    unspent = call(source)
    data(person.act({"id": granted["action_id"]}, "revocation"))
    assert (source.read(unspent)["state"], call(source)["verdict"]) == ("revoked", "pending")


def test_what_is_handed_back_after_its_grant_has_ended_is_revoked(source, person, granted):
    action = call(source)

    def take_and_hand_back(meanwhile):
        data(source.claim(action, worker_id="w"), 201)
        meanwhile()
        return data(source.act(action, "release", worker_id="w"))["state"]

    assert take_and_hand_back(lambda: None) == "approved"
    assert take_and_hand_back(lambda: person.request("DELETE", f"/v1/me/grants/{granted['id']}")) == "revoked"


def test_what_a_grant_approved_lapses_once_two_must_approve(source, admin, granted):
    unspent = call(source)
    data(set_policy(admin, source, required_approvals=2))
    assert "now needs 2 approvals" in message(source.claim(unspent))


def test_only_a_rule_allows_a_grant_and_for_at_most_8_hours(source, person):
    assert "grants = true" in message(person.decide(call(source), "approve", grant_seconds=60))
    assert refusal(person.decide(call(source), "approve", grant_seconds=8 * 3600 + 1))[0] == 422


def test_the_worker_gets_the_amended_subject_and_must_know_it(source, person):
    asked = source.gate("a", subject={"order": 7, "cents": 9000}, editable=["cents"])["action"]
    action = data(person.decide(asked, "approve", amend={"cents": 4000}))
    for told in (action, claims_of(action["receipt"])):
        assert (told["subject"], told["amendment"]["original"]) == (
            {"order": 7, "cents": 4000},
            {"cents": 9000},
        )
    assert source.gate("a", subject={"order": 7, "cents": 9000}, editable=["cents"])["state"] == "approved"
    assert "amended" in message(source.claim(asked))
    assert "amended" in message(source.claim(asked, fingerprint=asked["fingerprint"]))
    data(source.claim(action, fingerprint=action["fingerprint"]), 201)


@pytest.mark.parametrize(
    ("amend", "cause"),
    [({"order": 8}, "does not let"), ({"cents": "40"}, "whole number"), ({"cents": True}, "whole number")],
)
def test_only_editable_fields_change_and_only_within_their_type(source, person, amend, cause):
    asked = source.ask(subject={"order": 7, "cents": 9000}, editable=["cents"])
    assert cause in message(person.decide(asked, "approve", amend=amend))
    assert source.read(asked)["action_version"] == 1
    assert "no field" in message(source.create(editable=["cents"]))


@pytest.mark.parametrize(
    ("text", "amended", "is_refused"),
    [
        ("900.00", "450,50", True),
        ("900.00", "1,450.50", True),
        ("900", "450,50", True),
        ("900", "1,450", True),
        ("900", "$450", True),
        ("900", "NaN", True),
        *(("900", one, True) for one in ["450 EUR", "450EUR", "EUR450", "450.-", "1.450.000", ""]),
        ("900", "450.5", False),
        ("1.4", "1.4.1", False),
        ("1.4", "v1.5rc1+build.7", False),
        ("4815162", "9fceb02", False),
        ("4815162", "481516a", False),
        ("42", "42-hotfix", False),
        ("42", "latest", False),
        ("900,901", "900,902", False),
        ("table 4", "4,50", False),
    ],
)
def test_a_number_asked_as_text_may_not_become_a_misread_amount(source, person, text, amended, is_refused):
    asked = source.ask(subject={"value": text}, editable=["value"])
    answer = person.decide(asked, "approve", amend={"value": amended})
    assert "decimal comma" in message(answer) if is_refused else data(answer)["subject"] == {"value": amended}


def test_the_same_number_without_its_point_is_no_amendment(source, person):
    asked = source.ask(subject={"amount": 900.0}, editable=["amount"])
    assert not data(person.decide(asked, "approve", amend={"amount": 900}))["amendment"]


def test_an_amendment_voids_other_votes(source, person, admin):
    asked = refund(
        source, 9000, editable=["cents"], approval_policy={"mode": "quorum", "required_approvals": 2}
    )
    data(person.decide(asked, "approve"))
    amended = data(admin.decide(asked, "approve", amend={"cents": 4000}))
    assert [vote["reviewer_user_id"] for vote in amended["approval_progress"]["votes"]] == [admin.id]
    assert refusal(person.decide(asked, "approve", allow_repeats=True)) == (409, "ACTION_CHANGED")
    assert data(person.decide(amended, "approve"))["verdict"] == "approved"


def test_an_amended_subject_goes_through_the_rules_again(server, source, person, admin):
    senior = new_person(server)
    rules = [
        rule("small", SMALL, "ask", reviewers=[person.email]),
        rule("huge", "subject.cents > 100000", "reject", reason="Too much"),
        rule("large", "true", "ask", reviewers=[senior.email]),
    ]
    data(set_rules(admin, source, *rules))
    asked = refund(source, 100, editable=["cents"])
    assert "Too much" in message(person.decide(asked, "approve", amend={"cents": 10**6}))
    raised = data(person.decide(asked, "approve", amend={"cents": 90_000}))
    assert (raised["verdict"], raised["ruling"]["rule"]) == ("pending", "large")
    assert data(senior.decide(raised, "approve"))["subject"] == {"cents": 90_000}
