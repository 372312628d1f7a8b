import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from askonce.server.features.conversation.rules import talk
from tests.support.conversation import RETRY, press, question, reply, said
from tests.support.pages import text_of
from tests.support.programs import eventually
from tests.support.server import data, message, new_person, new_source, refusal

HOUR = 3600


def decline(source, action, **fields):
    return source.post(f"/v1/source/actions/{action['id']}/context-request/unavailable", fields)


def until_awaited(server, action):
    eventually(lambda: action["id"] in server.service.signals.topics())


def test_no_talk_disturbs_the_version_the_votes_or_the_approval(server, person, receiver):
    source, other = new_source(server, required_approvals=2), new_person(server)
    asked = source.gate("deploy", controls=[RETRY], callback_url=receiver.url)["action"]
    data(other.decide(asked, "approve"))
    one = f"/v1/actions/{asked['id']}"
    steps = [
        lambda: person.act(asked, "comments", text="Hm"),
        lambda: person.act(asked, "context-request", question="Why?"),
        lambda: reply(source, asked, "Because"),
        lambda: decline(source, asked, reason="Secret"),
        lambda: person.act(asked, "on-it"),
        lambda: person.request("DELETE", f"{one}/on-it"),
        lambda: person.act(asked, "snooze", seconds=60),
        lambda: person.request("DELETE", f"{one}/snooze"),
        lambda: press(person, asked),
        lambda: source.patch(asked, controls=[RETRY | {"label": "Again"}]),
    ]
    for step in random.Random(13).sample(steps * 4, 40):
        answer = step()
        assert answer.is_success or refusal(answer) == (409, "INVALID_STATE")
        now = source.read(asked)
        assert (now["fingerprint"], now["approval_progress"]["approval_count"]) == (asked["fingerprint"], 1)
    assert data(person.decide(asked, "approve"))["verdict"] == "approved"
    data(source.claim(asked), 201)
    sequences = [event["sequence"] for event in source.events(asked)]
    assert sequences == list(range(1, len(sequences) + 1))


def test_questions_are_answered_or_declined_each_by_itself(source, person):
    asked = source.ask()
    first, second, third = (question(person, asked, text) for text in ("Why?", "Who?", "When?"))
    assert source.read(asked)["context_request"] == first
    now = data(reply(source, asked, "Me", context_request_id=second["id"]))
    assert now["pending_questions"] == [first, third]
    data(reply(source, asked, "A bug"))
    data(reply(source, asked, "And you", context_request_id=second["id"]))
    for _ in range(2):
        last = data(decline(source, asked, reason="Unknown", reason_code="sensitive"))["context_request"]
    assert (last["id"], last["status"], last["reason_code"]) == (third["id"], "unavailable", "sensitive")
    assert said(person, asked)[3:] == [
        ("reply", "Me"),
        ("reply", "A bug"),
        ("comment", "And you"),
        ("refusal", "Unknown"),
    ]
    assert refusal(decline(source, asked, reason="Another")) == (409, "INVALID_STATE")
    assert "context_request_id" in message(reply(source, asked, "x", context_request_id="ctxreq_1"))
    page = source.get(f"/v1/source/actions/{asked['id']}/messages", limit=5).json()
    rest = data(source.get(f"/v1/source/actions/{asked['id']}/messages", cursor=page["next_cursor"]))
    assert [one["text"] for one in rest] == ["And you", "Unknown"]


def test_new_context_answers_a_question_and_another_edit_does_not(source, person):
    question(person, asked := source.ask())
    assert data(source.patch(asked, title="Other"))["context_request"]["status"] == "pending"
    now = data(source.patch(asked, context=[{"type": "logs", "content": "ok"}]))
    assert (now["context_request"]["status"], now["pending_questions"]) == ("provided", [])


@pytest.mark.parametrize("is_gate", [False, True])
def test_a_waiter_wakes_once_for_each_question_and_for_no_other_talk(server, source, person, is_gate):
    asked = source.gate("deploy")["action"]

    def wait(**query):
        if is_gate:
            return source.look("deploy", wait_seconds=30, **query)["action"]
        return source.read(asked, wait_seconds=30, **query)

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(wait)
        until_awaited(server, asked)
        first = question(person, asked)
        assert waiting.result(20)["pending_questions"] == [first]
        assert pool.submit(wait, questions_seen=0).result(20)["status"] == "open"
        waiters = [pool.submit(wait), pool.submit(wait, questions_seen=1)]
        until_awaited(server, asked)
        data(person.act(asked, "comments", text="Hm"))
        data(reply(source, asked, "Because"))
        data(person.decide(asked, "approve"))
        assert [one.result()["status"] for one in waiters] == ["resolved", "resolved"]


def test_an_onlooker_only_comments_and_a_stranger_does_nothing(server, source, person):
    onlooker = new_person(server)
    asked = source.ask(reviewer_emails=[person.email])
    data(onlooker.act(asked, "comments", text="Looks right"))
    assert refusal(onlooker.act(asked, "context-request", question="Why?")) == (403, "FORBIDDEN")
    assert refusal(onlooker.act(asked, "on-it")) == (403, "FORBIDDEN")
    hidden = source.ask(reviewer_emails=[person.email], visibility="restricted")
    for answer in (
        onlooker.act(hidden, "comments", text="Hi"),
        onlooker.act(hidden, "snooze", seconds=60),
        onlooker.get(f"/v1/actions/{hidden['id']}/messages"),
        reply(new_source(server), asked, "Hi"),
        reply(source.test, asked, "Hi"),
    ):
        assert refusal(answer) == (404, "NOT_FOUND")


def test_a_closed_action_takes_comments_and_nothing_else(source, person):
    question(person, asked := source.ask())
    data(person.act(asked, "on-it"))
    closed = data(person.decide(asked, "approve"))
    assert (closed["pending_questions"], closed["on_it"]) == ([], None)
    assert data(person.act(asked, "comments", text="It went well"))["receipt"] == closed["receipt"]
    for verb, fields in [("context-request", {"question": "?"}), ("on-it", {}), ("snooze", {"seconds": 5})]:
        assert refusal(person.act(asked, verb, **fields)) == (409, "ACTION_NOT_OPEN")


def test_a_source_gets_a_webhook_for_a_question_only_if_it_asks_for_that(source, person, admin, receiver):
    silent = source.ask(context_request_mode="unsupported")
    assert refusal(person.act(silent, "context-request", question="Why?")) == (409, "INVALID_STATE")
    assert "callback_url" in message(source.create(context_request_mode="callback"))
    question(person, polled := source.ask(callback_url=receiver.url))
    assert admin.log(polled) == []
    asked = question(person, source.ask(callback_url=receiver.url, context_request_mode="callback"))
    [sent] = [request.json for request in receiver.wait_for()]
    assert sent["type"] == "action.context_requested"
    assert (sent["data"]["context_request_id"], sent["data"]["question"]) == (asked["id"], "Why?")


def test_everything_is_bounded_and_neither_side_uses_up_the_others_room(source, person, monkeypatch):
    monkeypatch.setattr(talk, "MAX_STEPS_BY_PEOPLE", 6)
    monkeypatch.setattr(talk, "MAX_NOTES_BY_SOURCE", 2)
    asked = source.ask()
    assert "blank" in message(person.act(asked, "comments", text=" \n"))
    assert "at most 10000" in message(reply(source, asked, "x" * 10_001)).replace(",", "")
    assert [reply(source, asked, "note").status_code for _ in range(3)] == [200, 200, 409]
    asking = [person.act(asked, "context-request", question="Why?").status_code for _ in range(6)]
    assert asking == [200] * 5 + [409]
    assert [person.act(asked, "comments", text="Hm").status_code for _ in range(2)] == [200, 409]
    data(reply(source, asked, "An answer always fits"))
    data(person.decide(asked, "approve"))


def test_being_on_it_is_shown_and_binds_nobody(server, source, person, visitor):
    asked, other = source.ask(), new_person(server)
    data(person.act(asked, "on-it"))
    data(person.act(asked, "on-it"))
    data(other.act(asked, "on-it"))
    data(person.request("DELETE", f"/v1/actions/{asked['id']}/on-it"))
    assert f"{other.email} is on it" in text_of(visitor.get("/", params={"source": source.id}))
    assert [event["type"] for event in source.events(asked)].count("action.picked_up") == 2
    data(person.decide(asked, "approve"))


def test_a_snooze_is_one_persons_own_and_comes_back(server, source, person, admin, visitor, receiver):
    def listed(view="mine"):
        return text_of(visitor.get("/", params={"source": source.id, "view": view}))

    other = new_person(server)
    asked = source.ask(title="Snoozed thing")
    admin.settled(mine := admin.listen(receiver, user_id=person.id))
    admin.settled(theirs := admin.listen(receiver, user_id=other.id))
    assert data(person.act(asked, "snooze", seconds=30 * HOUR))["snoozed_until"]
    assert "Snoozed thing" not in listed()
    assert "snoozed, back" in listed("open")
    assert (other.read(asked)["snoozed_until"], len(source.events(asked))) == (None, 1)

    def told(destination):
        return [one["kind"] for one in admin.log(asked) if one["destination_id"] == destination["id"]]

    server.advance_clock(25 * HOUR)
    assert (eventually(lambda: told(theirs)), told(mine)) == (["reminder"], [])
    server.advance_clock(6 * HOUR)
    assert "Snoozed thing" in listed()
    assert (told(mine), told(theirs)) == (["reminder"], ["reminder"])


def test_a_snooze_never_hides_a_deadline_or_a_rise_in_priority(server, source, person):
    def is_snoozed(action):
        return person.read(action)["snoozed_until"] is not None

    timed, missed, edited = source.ask(expires_in=HOUR), source.ask(expires_in=60), source.ask()
    for action in (timed, missed, edited):
        data(person.act(action, "snooze", seconds=24 * HOUR))
    server.advance_clock(40 * 60)
    assert (is_snoozed(timed), source.read(missed)["status"]) == (True, "expired")
    server.advance_clock(10 * 60)
    assert (is_snoozed(timed), source.read(timed)["status"]) == (False, "open")
    data(source.patch(edited, title="Reworded"))
    assert is_snoozed(edited)
    for change in ({"priority": "urgent"}, {"expires_in": HOUR}):
        data(person.act(edited, "snooze", seconds=24 * HOUR))
        data(source.patch(edited, **change))
        assert not is_snoozed(edited)


def test_those_who_take_part_are_told_and_never_what_was_said(server, source, person, admin, receiver):
    asked, other, outsider = source.ask(), new_person(server), new_person(server)
    names = {admin.listen(receiver, user_id=one.id)["id"]: one for one in (person, other, outsider)}
    names[admin.listen(receiver, source_id=source.id)["id"]] = "channel"

    def told(kind):
        return {names[one["destination_id"]] for one in admin.log(asked) if one["kind"] == kind}

    question(person, asked, "confidential?")
    data(other.act(asked, "comments", text="confidential"))
    assert told("commented") == {person}
    data(reply(source, asked, "confidential"))
    assert told("replied") == {person, other, "channel"}
    admin.settled(asked)
    assert "The Source replied: Ship build 42?" in [one.json["title"] for one in receiver.received]
    assert not any(b"confidential" in one.body for one in receiver.received)
