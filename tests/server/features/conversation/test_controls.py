from datetime import UTC, datetime

import pytest

from askonce import verify_webhook
from tests.support.conversation import RETRY, press, report, until_presses_are
from tests.support.receiver import Receiver
from tests.support.server import data, message, new_person, new_source, refusal

LOGS = {"key": "logs", "label": "Logs", "kind": "link", "url": "https://logs.example/1"}


@pytest.fixture
def asked(source, receiver):
    return source.ask(controls=[RETRY, LOGS], callback_url=f"{receiver.url}/hook", metadata={"job": 7})


def test_each_press_is_one_signed_call_and_its_result_is_kept(source, person, admin, receiver, asked):
    first = data(press(person, asked, key="click"), 201)
    assert data(press(person, asked, key="click"))["id"] == first["id"]
    until_presses_are(source, asked, "delivered")
    [call] = receiver.received
    event = verify_webhook(call.body, call.headers, source.webhook_secret)
    assert (event.type, event.data.approved) == ("action.control_requested", False)
    assert (event.data.control_request_id, event.data.control_key) == (first["id"], "retry")
    assert (event.data.metadata, event.data.requested_by_name) == ({"job": 7}, person.email)

    assert data(report(source, first, "running", message="1 of 2"))["result_message"] == "1 of 2"
    done = data(report(source, first, "succeeded", message="Green"))
    assert data(report(source, first, "succeeded")) == data(report(source, first, "running")) == done
    assert refusal(report(source, first, "failed")) == (409, "OUTCOME_CONFLICT")
    assert admin.settled(asked) == [("action.control_requested", "sent")]
    data(admin.resend(admin.log(asked)[0]))
    admin.settled(asked)

    second = data(press(person, asked))
    until_presses_are(source, asked, "succeeded", "delivered")
    assert [one.json["data"]["control_request_id"] for one in receiver.received] == [
        first["id"],
        second["id"],
    ]
    assert source.read(asked)["status"] == "open"


def test_only_someone_who_may_decide_presses_and_only_its_source_reports(server, source, person, receiver):
    requester, onlooker = new_person(server), new_person(server, is_admin=True)
    asked = source.ask(
        controls=[RETRY],
        callback_url=receiver.url,
        reviewer_emails=[person.email, requester.email],
        requested_by=requester.email,
    )
    for caller in (requester, onlooker, source):
        assert refusal(press(caller, asked)) == (403, "FORBIDDEN")
    assert refusal(press(source.test, asked)) == (404, "NOT_FOUND")
    pressed = data(press(person, asked))
    for caller in (source.test, new_source(server)):
        assert refusal(report(caller, pressed, "failed")) == (404, "NOT_FOUND")
    assert refusal(report(source, {"id": pressed["id"] + "0"}, "failed")) == (404, "NOT_FOUND")


def test_a_press_counts_only_for_what_the_person_saw(server, source, person, asked):
    first = data(press(person, asked, latest_request_id=""))
    assert "has just pressed" in message(press(new_person(server), asked, latest_request_id=""))
    data(press(person, asked, latest_request_id=first["id"], label="Retry"))
    assert refusal(press(person, asked, "logs")) == (404, "NOT_FOUND")
    data(source.patch(asked, controls=[RETRY | {"label": "Delete"}]))
    assert refusal(press(person, asked, label="Retry")) == (409, "ACTION_CHANGED")
    changed = data(source.patch(asked, title="Another host"))
    assert refusal(press(person, asked)) == (409, "ACTION_CHANGED")
    data(source.patch(changed, controls=[RETRY | {"expires_at": datetime.now(UTC).isoformat()}]))
    assert "expired" in message(press(person, changed))
    data(person.decide(changed, "reject"))
    assert refusal(press(person, changed)) == (409, "ACTION_NOT_OPEN")


def test_a_call_is_retried_under_one_id_and_to_one_asker(server, source, person, admin):
    with Receiver((503, {"Retry-After": "60"})) as receiver:
        asking = {"controls": [RETRY], "dedupe_key": "import"}
        data(press(person, asked := source.ask(**asking, callback_url=f"{receiver.url}/first")))
        admin.failure(asked)
        source.ask(**asking, callback_url=f"{receiver.url}/second")
        server.advance_clock(61)
        until_presses_are(source, asked, "delivered")
        first, second = receiver.received
    assert (first.json["id"], first.path) == (second.json["id"], second.path)


def test_a_press_whose_attempt_fails_as_its_time_runs_out_is_given_up(server, source, person, admin):
    with Receiver((503, {"Retry-After": "60"})) as receiver:
        receiver.hang()
        data(press(person, asked := source.ask(controls=[RETRY], callback_url=receiver.url)))
        receiver.wait_for()
        server.advance_clock(15 * 60 + 1, run_timers=False)
        receiver.release()
        admin.failure(asked)
        server.advance_clock(61)
        until_presses_are(source, asked, "expired")


@pytest.mark.parametrize("meanwhile", ["time", "edit", "label", "decision"])
def test_a_press_never_arrives_once_it_is_stale(server, source, person, admin, receiver, meanwhile):
    with Receiver((503, {"Retry-After": "60"})) as busy:
        asked = source.ask(controls=[RETRY], callback_url=busy.url)
        admin.listen(receiver, user_id=person.id)
        pressed = data(press(person, asked))
        admin.failure(asked)
        if meanwhile == "label":
            data(source.patch(asked, controls=[RETRY | {"label": "Delete"}]))
        elif meanwhile != "time":
            data(
                source.patch(asked, title="Other") if meanwhile == "edit" else person.decide(asked, "reject")
            )
        server.advance_clock(16 * 60 if meanwhile == "time" else 61)
        until_presses_are(source, asked, "expired" if meanwhile == "time" else "cancelled")
        assert [one.json["type"] for one in busy.received].count("action.control_requested") == 1
    assert "control_failed" in [one["kind"] for one in admin.log(asked)]
    assert data(report(source, pressed, "succeeded"))["status"] == "succeeded"


def test_a_result_that_comes_before_the_calls_own_answer_stands(source, person, admin, receiver, asked):
    receiver.hang()
    pressed = data(press(person, asked))
    receiver.wait_for()
    data(report(source, pressed, "failed", message="No such job"))
    receiver.release()
    admin.settled(asked)
    until_presses_are(source, asked, "failed")


@pytest.mark.parametrize(
    ("controls", "cause"),
    [
        ([RETRY], "callback_url"),
        ([LOGS, LOGS], "more than once"),
        ([LOGS | {"url": "javascript:alert(1)"}], "https://"),
        ([LOGS | {"url": None}], "`url`"),
        ([LOGS | {"key": "a/b"}], "key"),
        ([LOGS | {"kind": "actionbox"}], "kind"),
        ([LOGS | {"key": f"k{n}"} for n in range(11)], "at most 10"),
    ],
)
def test_a_bad_control_is_refused_by_its_cause(source, controls, cause):
    assert cause in message(source.create(controls=controls))
    assert cause in message(source.patch(source.ask(), controls=controls))
