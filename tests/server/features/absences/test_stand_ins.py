"""Deciding in the place of someone who is away."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.server.features.accounts.test_commands import Operator
from tests.server.features.inbox.samples import path_of
from tests.support.accounts import update_user
from tests.support.groups import go_away, quorum, set_policy
from tests.support.pages import Html, Visitor, text_of
from tests.support.rules import refund, rule, set_rules
from tests.support.server import data, message, new_person, refusal


@pytest.fixture
def stand_in(server):
    return new_person(server)


def test_a_stand_in_decides_only_within_the_span_and_the_approval_outlasts_it(
    server, source, person, stand_in
):
    action, later = (source.ask(assignee_email=person.email, visibility="restricted") for _ in range(2))
    data(go_away(server, person, stand_in, after=60, until=120))
    assert stand_in.decide(action, "approve").status_code == 404
    server.advance_clock(61)
    browser, path = Visitor(server, stand_in), path_of(action)
    assert f"You answer as the stand-in of {person.email}" in text_of(browser.get(path))
    page = text_of(browser.submit(path, path, answer="approve"))
    assert f"By {stand_in.email}, standing in for {person.email}" in page
    assert source.read(action)["stand_in_for"]["id"] == person.id
    assert source.events(action)[-1]["data"]["stand_in_for"]["id"] == person.id
    server.advance_clock(60)
    assert stand_in.decide(later, "approve").status_code == 404
    data(source.claim(action), 201)


@pytest.mark.parametrize("leaves", [0, 1])
def test_it_does_not_outlast_either_persons_right(server, admin, source, person, stand_in, leaves):
    data(go_away(server, person, stand_in))
    data(stand_in.decide(action := source.ask(assignee_email=person.email), "approve"))
    data(update_user(admin, (person, stand_in)[leaves], is_active=False))
    assert f"standing in for {person.email}, may no longer" in message(source.claim(action))
    assert stand_in.email not in admin.get("/v1/me/absences").text


def test_nobody_counts_twice(server, source, person, stand_in):
    other, second = new_person(server), new_person(server)

    def ask(*reviewers):
        return source.ask(reviewer_user_ids=[one.id for one in reviewers], approval_policy=quorum(2))

    for away in (person, other):
        data(go_away(server, away, stand_in))
    own = data(stand_in.decide(action := ask(person, stand_in), "approve"))["approval_progress"]["votes"]
    assert own[0]["stand_in_for"] is None
    assert refusal(stand_in.decide(action, "approve")) == (409, "ALREADY_VOTED")

    data(person.decide(action := ask(person, second), "approve"))
    assert "whom you stand in for has already voted" in message(stand_in.decide(action, "approve"))

    data(stand_in.decide(action := ask(person, second), "approve"))
    assert "has voted as your stand-in" in message(person.decide(action, "approve"))
    assert "has voted as your stand-in" in text_of(Visitor(server, person).get(path_of(action)))

    data(stand_in.decide(action := ask(person, other), "approve"))
    assert refusal(stand_in.decide(action, "approve")) == (409, "ALREADY_VOTED")


def test_a_lost_vote_gives_the_seat_back(server, admin, source, person, stand_in, visitor):
    data(go_away(server, person, stand_in))
    action = source.ask(reviewer_user_ids=[person.id, admin.id], approval_policy=quorum(2))
    data(stand_in.decide(action, "approve"))
    assert action["id"] not in visitor.get("/", params={"source": source.id}).text
    data(update_user(admin, stand_in, is_active=False))
    assert action["id"] in visitor.get("/", params={"source": source.id}).text
    assert data(person.decide(action, "approve"))["approval_progress"]["approval_count"] == 1


def test_no_requester_approves_as_a_stand_in_or_through_one(server, admin, source, person, stand_in):
    data(set_policy(admin, source, reviewer_user_ids=[person.id, admin.id]))
    data(go_away(server, person, stand_in))
    for requester in (person, stand_in):
        action = source.ask(requested_by=requester.email)
        assert refusal(stand_in.decide(action, "approve")) == (403, "FORBIDDEN")
        assert data(stand_in.decide(action, "reject"))["stand_in_for"]["id"] == person.id


def test_a_stand_in_gets_no_admin_role_gives_no_grant_and_passes_nothing_on(
    server, admin, source, person, stand_in
):
    data(go_away(server, admin, stand_in))
    data(go_away(server, stand_in, person))
    hidden = source.ask(assignee_email=new_person(server).email, visibility="restricted")
    assert stand_in.get(f"/v1/actions/{hidden['id']}").status_code == 404
    data(set_rules(admin, source, rule("all", "true", "ask", reviewers=[admin.email], grants=True)))
    action = refund(source, 1)
    assert refusal(person.decide(action, "approve")) == (403, "FORBIDDEN")
    assert "not for a stand-in" in message(stand_in.decide(action, "approve", grant_seconds=60))


def test_the_page_takes_days_in_a_time_zone_and_commands_do_the_rest(server, person, stand_in, visitor):
    path, day = "/account/away", (datetime.now(UTC) + timedelta(9)).date()
    refused = visitor.fill(path, path, ends_at="soon", timezone="Mars")
    assert Html(refused.text).problems.keys() == {"stand_in", "ends_at", "timezone"}
    assert "must be someone else" in text_of(
        visitor.fill(path, path, stand_in=person.email, ends_at=str(day))
    )
    visitor.fill(path, path, stand_in=stand_in.email.upper(), ends_at=str(day), timezone="asia/tokyo")
    assert [one["ends_at"] for one in data(stand_in.get("/v1/me/absences"))] == [f"{day}T15:00:00Z"]

    operator = Operator(server)
    named = operator.gets("set-stand-in", person.email, stand_in.email, "--until", str(day))
    assert named["ends_at"] == f"{day + timedelta(1)}T00:00:00Z"
    assert "within a year" in operator.fails(
        "set-stand-in", person.email, stand_in.email, "--until", "2999-01-01"
    )
    assert person.email in operator.says("list-stand-ins")
    operator.says("end-stand-in", person.email)
    assert data(person.get("/v1/me/absences")) == []
