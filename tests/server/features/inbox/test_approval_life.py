"""What the page says of an approval, from the votes for it to the work that it allowed."""

import re

import pytest

from askonce.protocol.people import UpdateUser
from askonce.server.features.accounts.operations import people
from tests.server.features.inbox.samples import QUESTIONS, path_of
from tests.support.pages import Visitor, form_names, text_of
from tests.support.server import data, new_person, new_source


def approved(source, person, key, **fields):
    return data(person.decide(source.gate(key, **fields)["action"], "approve"))


def shown(visitor, action):
    return text_of(visitor.get(path_of(action)))


def press(visitor, action, page=None, **fields):
    return visitor.submit(page or path_of(action), path_of(action), **fields)


def test_revoking_is_one_button_and_survives_a_double_click(server, source, person, visitor):
    action = approved(source, person, "ship", assignee_email=person.email)
    page = visitor.get(path_of(action))
    assert "Not run yet. Good until" in text_of(page)
    assert form_names(Visitor(server, new_person(server)).get(path_of(action))) == ["say"]
    for _ in range(2):
        assert f"Revoked By {person.email}" in text_of(press(visitor, action, page, revoke=""))
    assert source.look("ship")["state"] == "revoked"


def test_a_revocation_that_comes_too_late_says_so(source, person, visitor):
    page = visitor.get(path_of(action := approved(source, person, "ship")))
    data(source.claim(action))
    late = press(visitor, action, page, revoke="")
    assert (late.status_code, "too late" in late.text, "Running" in late.text) == (409, True, True)


def test_a_lapse_shows_without_any_step_and_reaches_an_open_page(server, source, person, visitor):
    action = approved(source, person, "ship", valid_for=60)

    def poll():
        page = visitor.get(path_of(action)).text
        seen, digest = (re.search(f'data-{name}="(\\w+)"', page)[1] for name in ("seen", "digest"))
        return f"{path_of(action)}/live?seen={seen}&digest={digest}"

    assert visitor.get(address := poll()).status_code == 204
    server.advance_clock(61)
    assert "Lapsed It was not used in time." in text_of(visitor.get(address))
    assert visitor.get(poll()).status_code == 204


def test_a_line_says_what_waits_behind_what_and_what_took_its_place(source, person, visitor):
    first, second, third = (approved(source, person, key, dedupe_key="prod", title=key) for key in "ABC")
    data(source.claim(first))
    assert "Behind A, which is running." in shown(visitor, second)
    data(source.report(first, worker_id="worker-1"))
    data(source.claim(third))
    assert "Superseded By C," in shown(visitor, second)


def test_nothing_of_a_restricted_neighbour_shows(server, source, person, visitor):
    other = new_person(server)
    hidden = {"visibility": "restricted", "assignee_email": other.email, "title": "hush"}
    data(source.claim(approved(source, other, "A", dedupe_key="prod", **hidden)))
    page = shown(visitor, approved(source, person, "B", dedupe_key="prod"))
    assert ("Waiting its turn" in page, "hush" in page) == (True, False)


def test_a_later_attempt_tells_of_the_first_and_of_a_worker_that_disagrees(server, source, person, visitor):
    data(source.claim(first := approved(source, person, "ship"), lease_seconds=5))
    server.advance_clock(6)
    assert "the work may still be running" in shown(visitor, first)
    press(visitor, first, outcome="failed", note="No trace of it.")
    second = source.gate("ship", 2)["action"]
    for words in ("This is attempt 2 Attempt 1 ran and failed. No trace of it.", "may still be running"):
        assert words in shown(visitor, second)
    assert "Attempt 2 is waiting for an answer" in shown(visitor, first)

    source.report(first, worker_id="worker-1")
    for words in ("Outcome: failed", "The worker later said that it succeeded", "These two disagree"):
        assert words in shown(visitor, first)
    assert "may still be running" not in shown(visitor, second)


@pytest.mark.parametrize("kind", ["form", "text", "single_choice"])
def test_any_gate_can_be_rejected_without_an_answer_even_by_its_requester(source, person, visitor, kind):
    yes = {"approval_option_id": "plan 1"} if kind == "single_choice" else {}
    action = source.gate("ship", interaction=QUESTIONS[kind], requested_by=person.email, **yes)["action"]
    assert 'name="reject"' in visitor.get(path_of(action)).text
    assert f"Rejected By {person.email}" in text_of(press(visitor, action, reject="", reason="No."))
    assert source.look("ship")["state"] == "rejected"
    assert 'name="reject"' not in visitor.get(path_of(source.ask(interaction=QUESTIONS[kind]))).text


def test_a_gate_says_when_nobody_waits_and_when_its_requester_is_unknown(server, source, person, visitor):
    action = source.gate("ship", requested_by=["carol", f"R <{new_person(server).email}>"])["action"]
    assert "Nobody here is known as carol, who" in shown(visitor, action)
    assert "Nobody is waiting" not in shown(visitor, action)
    server.advance_clock(120)
    assert "Nobody is waiting for this at the moment" in shown(visitor, action)


def test_votes_that_no_longer_count_and_a_cancel_after_them_are_explained(server, person, admin, visitor):
    source, leaver, last = new_source(server, required_approvals=3), new_person(server), new_person(server)
    action = data(person.decide(source.ask(), "approve"))
    action = data(leaver.decide(data(source.patch(action, title="Other")), "approve"))
    action = data(last.decide(action, "approve"))
    server.operate(people.update, leaver.id, UpdateUser(is_active=False))
    for words in (
        "1 of 3 approved",
        f"{person.email} Voided You approved an earlier version",
        f"{leaver.email} Not counted",
    ):
        assert words in shown(visitor, action)
    data(source.act(action, "cancel", reason="The build is gone."))
    assert "The build is gone." in shown(visitor, action).partition("Details")[0]


def test_a_question_that_nobody_can_answer_says_so(server, source, admin, visitor):
    action = source.ask(assignee_email=(leaver := new_person(server)).email)
    server.operate(people.update, leaver.id, UpdateUser(is_active=False))
    assert "This cannot be approved. Nobody who may answer it is active." in shown(visitor, action)
    assert f"/admin/open?search={action['id']}" in Visitor(server, admin).get(path_of(action)).text
