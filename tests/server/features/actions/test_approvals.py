"""An approval is good for a while, under the present people and policy, and until it is revoked."""

from datetime import datetime, timedelta

import pytest

from tests.support.rules import rule, set_rules
from tests.support.server import data, message, new_person, new_source, refusal, unique

DAY = 24 * 3600


def approved(source, person, **fields):
    return data(person.decide(source.gate("a", **fields)["action"], "approve"))


def change(admin, path, **fields):
    data(admin.request("PATCH", f"/v1/admin/{path}", fields, key=unique("key")))


def set_approvals(admin, source, count):
    change(admin, f"sources/{source.id}", policy={"required_approvals": count})


def assert_over(source, action, state):
    assert source.look("a")["state"] == state
    assert refusal(source.claim(action)) == (409, "NOT_APPROVED")
    now = source.read(action)
    assert (now["state"], now["verdict"], now["withdrawal"]["cause"]) == (state, "approved", state)


@pytest.mark.parametrize(("fields", "seconds"), [({}, 7 * DAY), ({"valid_for": 600}, 600)])
def test_it_lapses_and_the_next_attempt_asks_afresh(server, source, person, fields, seconds):
    action = approved(source, person, **fields)
    until, decided = (datetime.fromisoformat(action[name]) for name in ("valid_until", "resolved_at"))
    assert until - decided == timedelta(seconds=seconds)
    server.advance_clock(seconds - 60)
    assert source.look("a")["state"] == "approved"
    server.advance_clock(60)
    assert_over(source, action, "lapsed")
    assert source.gate("a", 2)["state"] == "pending"


def test_work_that_has_begun_goes_on_past_the_end_of_its_approval(server, source, person):
    action = approved(source, person, valid_for=30)
    data(source.claim(action), 201)
    server.advance_clock(40)
    data(source.claim(action), 200)
    assert refusal(source.act(action, "revocation")) == (409, "ALREADY_CLAIMED")


@pytest.mark.parametrize("who", ["source", "person", "admin"])
def test_it_can_be_revoked_once_and_for_good(request, source, person, admin, who):
    action = approved(source, person, reviewer_emails=[person.email])
    for _ in range(2):
        data(request.getfixturevalue(who).act(action, "revocation", reason="A slip"))
    assert_over(source, action, "revoked")
    assert [event["type"] for event in source.events(action)][1:] == [
        "action.resolved",
        "action.approval_withdrawn",
    ]
    assert source.look("a")["message"].endswith(": A slip. Attempt 2 asks afresh.")


def test_only_those_who_could_have_decided_may_revoke_and_only_an_approval(server, source, person):
    action = approved(source, person, reviewer_emails=[person.email])
    assert refusal(new_person(server).act(action, "revocation")) == (403, "FORBIDDEN")
    assert "still open" in message(source.act(source.ask(), "revocation"))


def test_it_goes_with_its_approver_and_does_not_come_back_after_a_claim(source, person, admin):
    action = approved(source, person)
    change(admin, f"users/{person.id}", is_active=False)
    assert person.email in source.look("a")["message"]
    assert_over(source, action, "lapsed")
    change(admin, f"users/{person.id}", is_active=True)
    assert_over(source, action, "lapsed")


def test_nor_does_it_come_back_once_its_asker_has_been_told(source, person, admin):
    action = approved(source, person)
    change(admin, f"users/{person.id}", is_active=False)
    assert source.gate("a")["state"] == "lapsed"
    change(admin, f"users/{person.id}", is_active=True)
    assert_over(source, action, "lapsed")


def test_an_answer_that_is_no_approval_can_be_read_for_good_but_not_claimed(server, source, person):
    action = source.ask(options=[{"id": "eu", "label": "Europe"}, {"id": "us", "label": "America"}])
    data(person.decide(action, "eu"))
    server.advance_clock(8 * DAY)
    now = source.read(action)
    assert (now["state"], now["withdrawal"], now["valid_until"]) == ("answered", None, None)
    assert "lapsed" in message(source.claim(action, option_id="eu"))


def test_it_does_not_outlast_a_stricter_policy(source, person, admin):
    action = approved(source, person)
    set_approvals(admin, source, 2)
    assert_over(source, action, "lapsed")


def test_open_questions_follow_the_number_of_approvals_both_ways(server, person, admin):
    source = new_source(server, required_approvals=2)
    untouched, half = source.ask(), source.ask()
    data(person.decide(half, "approve"))
    set_approvals(admin, source, 1)
    assert source.read(half)["verdict"] == "approved"
    assert source.read(untouched)["approval_progress"]["required_approvals"] == 1
    assert data(person.decide(untouched, "approve"))["verdict"] == "approved"

    asked_under_one = source.ask()
    set_approvals(admin, source, 2)
    assert source.read(asked_under_one)["approval_progress"]["remaining_approvals"] == 2
    assert data(person.decide(asked_under_one, "approve"))["verdict"] == "pending"
    set_approvals(admin, source, 1)
    data(source.claim(asked_under_one), 201)


@pytest.mark.parametrize("written", ["Carol <{}>", "{} (Carol)", "other@example.com\n{}"])
def test_a_requester_is_known_however_the_address_is_written(source, person, written):
    action = source.ask(requested_by=written.format(person.email.upper()))
    assert refusal(person.decide(action, "approve")) == (403, "FORBIDDEN")


def test_a_named_reviewer_who_has_left_holds_up_only_a_new_question(server, source, person, admin):
    leaver = new_person(server)
    named = {"reviewer_emails": [person.email, leaver.email]}
    action = approved(source, person, **named)
    change(admin, f"users/{leaver.id}", is_active=False)
    assert source.gate("a", **named, claim={"worker_id": "worker-1"})["is_claimed"]
    data(source.report(action, worker_id="worker-1"))
    assert source.gate("a", **named)["state"] == "done"
    assert "not an active person" in message(source.ask_gate("b", **named))


@pytest.mark.parametrize("environment", ["live", "test"])
def test_a_gate_says_at_once_that_new_rules_have_ended_its_approval(server, admin, person, environment):
    source, asked = new_source(server), {"title": "Deploy?", "gate": {"key": "deploy"}}
    asker = source.test if environment == "test" else source
    action = data(person.decide(data(asker.post("/v1/gates", asked), 201)["action"], "approve"))
    data(set_rules(admin, source, rule("all", "true", "ask", require_passkey=True)))
    if environment == "live":
        assert source.read(action)["state"] == "lapsed"
    assert data(asker.post("/v1/gates", asked))["state"] == "lapsed"
    data(asker.post("/v1/gates", asked | {"gate": {"key": "deploy", "attempt": 2}}), 201)


def test_new_rules_leave_an_approval_that_still_stands_as_it_was(admin, source, person):
    data(set_rules(admin, source, rule("old", "true", "ask")))
    action = approved(source, person)
    data(set_rules(admin, source, rule("new", "true", "ask")))
    assert source.read(action)["ruling"]["rule"] == "old"
