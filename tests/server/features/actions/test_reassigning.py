"""Passing an open Action to other people."""

from tests.server.features.accounts.test_commands import Operator
from tests.server.features.inbox.samples import path_of
from tests.support.accounts import update_user
from tests.support.groups import new_group, set_policy
from tests.support.pages import Html, text_of
from tests.support.rules import refund, rule, set_rules
from tests.support.server import OPTIONS, data, message, new_person, refusal


def reassign(caller, action, *people):
    return caller.act(action, "reassignment", to=[one.email for one in people])


def test_a_gate_whose_assignee_has_left_goes_on_as_it_was_asked(server, admin, source, person):
    gone = new_person(server)
    asked = {"assignee_email": gone.email, "options": OPTIONS, "visibility": "restricted"}
    action = source.gate("deploy", **asked)["action"]
    data(update_user(admin, gone, is_active=False))
    Operator(server).says("reassign", action["id"], person.email)
    again = source.gate("deploy", **asked)["action"]
    assert (again["fingerprint"], again["reassigned_to"][0]["email"]) == (action["fingerprint"], person.email)
    data(person.decide(action, "approve"))
    data(source.claim(action), 201)
    assert "not an active person" in message(source.ask_gate("other", **asked))


def test_votes_are_kept_and_no_fewer_must_approve(server, admin, source, person):
    away, also_away, first, second = (new_person(server) for _ in range(4))
    named = [one.id for one in (person, away, also_away)]
    action = source.ask(reviewer_user_ids=named, approval_policy={"mode": "all"})
    data(person.decide(action, "approve"))
    assert "3 must approve this" in message(reassign(person, action, first))
    assert data(reassign(person, action, first, second))["approval_progress"]["approval_count"] == 1
    assert refusal(away.decide(action, "approve")) == (403, "FORBIDDEN")
    assert data(first.decide(action, "approve"))["status"] == "open"
    assert data(second.decide(action, "approve"))["state"] == "approved"
    assert refusal(reassign(admin, action, away)) == (409, "ACTION_NOT_OPEN")


def test_no_fewer_must_approve_once_it_has_been_escalated(server, admin, source, person):
    colleague, lead = new_person(server), new_person(server)
    leads = new_group(admin, lead)
    steps = f'escalate = [{{ after = "1m", to = ["{leads}"] }}]\n'
    data(
        set_rules(
            admin, source, rule("pair", "true", "ask", steps, reviewers=[person.email, colleague.email])
        )
    )
    action = source.ask(approval_policy={"mode": "all"})
    server.advance_clock(61)
    assert f"write {leads}" in message(person.act(action, "reassignment", to=[leads.removeprefix("group:")]))
    assert "2 must approve" in message(person.act(action, "reassignment", to=[person.email, leads]))


def test_it_stays_within_the_policy_and_out_of_the_requesters_hands(server, admin, source, person, visitor):
    requester, colleague = new_person(server), new_person(server)
    data(set_policy(admin, source, reviewer_user_ids=[person.id, requester.id, colleague.id]))
    action = source.ask(reviewer_user_ids=[person.id, requester.id], requested_by=requester.email)
    for outsider in (requester, colleague):
        assert refusal(reassign(outsider, action, colleague)) == (403, "FORBIDDEN")
    assert "asked for this" in message(reassign(admin, action, requester))
    path = path_of(action)
    refused = visitor.submit(path, path, do="reassign", to=admin.email, _form=f"{path} reassign")
    assert "not one of this Source's reviewers" in Html(refused.text).problems["to"]
    page = visitor.submit(path, path, do="reassign", to=f" {colleague.email.upper()},", why="On leave")
    assert f"{person.email} reassigned it to {colleague.email} On leave" in text_of(page)


def test_passing_on_a_restricted_action_leads_back_to_the_inbox(server, source, person, visitor):
    colleague = new_person(server)
    path = path_of(source.ask(reviewer_emails=[person.email], visibility="restricted"))
    page = visitor.submit(path, path, do="reassign", to=colleague.email)
    assert (page.status_code, page.url.path) == (200, "/")
    assert f"It is now for {colleague.email}" in text_of(page)


def test_it_holds_through_changes_while_it_fits(server, admin, source, person):
    colleague = new_person(server)
    data(set_rules(admin, source, rule("large", "subject.cents > 50", "ask", reviewers=[person.email])))

    def ask(cents, assignee=person):
        return refund(source, cents, dedupe_key="refund", assignee_email=assignee.email)

    data(reassign(person, ask(1), colleague))
    assert [len(ask(cents)["reassigned_to"]) for cents in (1, 2, 90)] == [1, 1, 0]
    assert "sends this to other people" in message(reassign(admin, ask(90), colleague))
    data(reassign(person, ask(1), colleague))
    assert ask(1, admin)["reassigned_to"] == []
