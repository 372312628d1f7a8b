"""A gate's key stands for one piece of work, for good, and its attempts go in order."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from askonce.server.core import retention
from askonce.server.features.actions.operations.gates import note_waiters
from askonce.server.features.actions.store import actions, waiters
from tests.support.programs import eventually
from tests.support.server import OPTIONS, data, message, new_person, new_source, refusal

DAY = 24 * 3600


def run(source, person, key, attempt=1, status="success", **fields):
    action = source.gate(key, attempt, **fields)["action"]
    data(person.decide(action, "approve"))
    data(source.claim(action), 201)
    if status:
        data(source.report(action, status, worker_id="worker-1"))
    return action


def test_asking_again_gives_the_gate_as_it_stands_by_either_route(source, person):
    first = data(source.ask_gate("a", metadata={"run": 1}), 201)
    action = first["action"]
    assert (first["state"], action["approval_option_id"]) == ("pending", "approve")
    assert action["expires_at"]
    data(person.decide(action, "approve"))
    again = data(source.ask_gate("a", metadata={"run": 2}), 200)
    assert (again["state"], again["action"]["id"], again["downstream_key"]) == (
        "approved",
        action["id"],
        first["downstream_key"],
    )
    plain = source.create(title="Ship?", options=OPTIONS, gate={"key": "a"}, key="its own")
    assert data(plain, 200)["id"] == action["id"]
    assert source.look("a") == person.look("a", source=source.name.upper()) != source.test.gate("a")
    assert refusal(source.get("/v1/gates", key="b")) == (404, "NOT_FOUND")


def test_many_askers_at_once_make_one_question(source):
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: source.ask_gate("a"), range(16)))
    assert sorted(answer.status_code for answer in answers) == [200] * 15 + [201]
    assert len({data(answer)["action"]["id"] for answer in answers}) == 1


@pytest.mark.parametrize("attempt", [1, 2, 5])
def test_finished_work_answers_for_every_attempt_but_not_for_other_content(source, person, attempt):
    run(source, person, "a", subject={"command": "deploy"})
    assert source.gate("a", attempt, subject={"command": "deploy"})["state"] == "done"
    other = source.ask_gate("a", attempt, subject={"command": "drop"})
    assert refusal(other) == (409, "IDEMPOTENCY_KEY_REUSED")
    assert other.json()["error"]["details"]["fields"] == ["subject"]


def test_other_reviewers_requesters_or_lines_are_other_work(source, person, admin):
    source.gate("a", requested_by=[admin.email])
    for name, fields in {
        "reviewers": {"reviewer_emails": [person.email]},
        "requested_by": {"requested_by": [person.email]},
        "dedupe_key": {"dedupe_key": "prod"},
        "valid_for": {"valid_for": 60},
    }.items():
        assert source.ask_gate("a", **fields).json()["error"]["details"]["fields"] == [name]


@pytest.mark.parametrize(("first", "second"), [("canary", None), (None, "canary"), ("canary", "approve")])
def test_a_yes_to_one_option_is_no_yes_to_another(source, person, first, second):
    options = [*OPTIONS, {"id": "canary", "label": "Canary"}]
    data(
        person.decide(
            source.gate("a", options=options, approval_option_id=first)["action"], first or "approve"
        )
    )
    other = source.ask_gate("a", options=options, approval_option_id=second, claim={"worker_id": "worker-1"})
    assert other.json()["error"]["details"]["fields"] == ["approval_option_id"]
    assert source.gate("a", options=options, approval_option_id=first or "approve")["state"] == "approved"


def test_a_refusal_names_what_differs_and_the_way_on(source, person):
    def ask(plan):
        context = [
            {"type": "code", "title": name, "content": text} for name, text in [("a", "-"), ("b", plan)]
        ]
        return source.ask_gate("a", subject={"plan": plan, "region": "eu"}, context=context)

    data(person.decide(data(ask("1"))["action"], "approve"))
    for words in ("subject (plan)", "context (b)", "revoke it, and ask attempt 2"):
        assert words in message(ask("2"))


def test_a_gates_content_cannot_be_edited(source):
    action = source.gate("a")["action"]
    assert refusal(source.patch(action, title="Drop?")) == (409, "INVALID_STATE")
    data(source.patch(action, expires_in=60, metadata={"run": 2}))


def test_attempts_go_in_order_and_only_after_the_last_is_over(server, source, person):
    def state_before_attempt_2():
        refused = source.ask_gate("a", 2)
        assert refusal(refused) == (409, "ATTEMPT_REFUSED")
        return refused.json()["error"]["details"].get("state")

    assert state_before_attempt_2() is None
    action = source.gate("a")["action"]
    assert state_before_attempt_2() == "pending"
    data(person.decide(action, "approve"))
    assert state_before_attempt_2() == "approved"
    data(source.claim(action))
    assert state_before_attempt_2() == "running"
    server.advance_clock(61)
    assert state_before_attempt_2() == "outcome_unknown"
    data(person.report(action, "failed"))
    assert "is 2" in message(source.ask_gate("a", 3))
    run(source, person, "a", 2, title="Ship it, mended?")
    assert (source.look("a")["attempt"], source.look("a", attempt=1)["state"]) == (2, "failed")


def test_the_next_attempt_ends_an_answer_that_could_still_be_claimed(source, person):
    options = [*OPTIONS, {"id": "canary", "label": "Canary"}]
    first = source.gate("a", options=options)["action"]
    data(person.decide(first, "canary"))
    source.gate("a", 2, options=options)
    assert refusal(source.claim(first, option_id="canary")) == (409, "NOT_APPROVED")


@pytest.mark.parametrize(
    ("key", "cause"), [("a\n", "line break"), ("a\r", "line break"), ("\ufeffa", "byte order mark")]
)
def test_a_key_with_what_a_file_brings_along_is_refused(source, key, cause):
    assert cause in message(source.ask_gate(key))
    assert cause in message(source.create(dedupe_key=key))
    assert cause in message(source.get("/v1/gates", key=key))


def test_an_abandoned_question_is_asked_again_but_an_answer_is_kept(source, person):
    first = source.gate("a")["action"]
    assert data(source.act(first, "cancel", abandon=True))["state"] == "abandoned"
    assert refusal(source.ask_gate("a", title="Other?")) == (409, "IDEMPOTENCY_KEY_REUSED")
    second = data(source.ask_gate("a"), 201)["action"]
    data(person.decide(second, "approve"))
    assert data(source.act(second, "cancel", abandon=True))["state"] == "approved"
    assert source.look("a", attempt=1)["action"]["id"] == second["id"] != first["id"]


def test_a_worker_that_contradicts_a_person_is_kept_and_stops_the_next_attempt(server, source, person):
    first = run(source, person, "a", status=None)
    server.advance_clock(61)
    data(person.report(first, "failed"))
    second = source.gate("a", 2)["action"]
    data(person.decide(second, "approve"))
    for _ in range(2):
        assert refusal(source.report(first, worker_id="worker-1")) == (409, "OUTCOME_CONFLICT")
    now = source.read(first)
    assert (now["outcome"]["status"], now["disputing_outcome"]["status"]) == ("failed", "success")
    assert [event["type"] for event in source.events(first)].count("action.outcome_disputed") == 1
    assert refusal(source.claim(second)) == (409, "NOT_APPROVED")
    assert source.gate("a", 2)["state"] == "done"


def test_an_approval_handed_back_after_the_work_turned_out_to_be_done_is_not_spent(server, source, person):
    first = run(source, person, "a", status=None)
    server.advance_clock(61)
    data(person.report(first, "failed"))
    second = run(source, person, "a", 2, status=None)
    assert refusal(source.report(first, worker_id="worker-1")) == (409, "OUTCOME_CONFLICT")
    assert data(source.act(second, "release", worker_id="worker-1"))["state"] == "superseded"
    assert refusal(source.claim(second, "worker-2")) == (409, "NOT_APPROVED")


def test_retention_keeps_each_key_and_how_it_ended(empty_server):
    source, person = new_source(empty_server), new_person(empty_server)
    run(source, person, "done")
    run(source, person, "failed", status="failed")
    run(source, person, "outcome_unknown", status=None)
    data(person.decide(source.gate("rejected")["action"], "reject"))
    data(person.decide(source.gate("lapsed")["action"], "approve"))
    data(person.decide(source.gate("still good", valid_for=100 * DAY)["action"], "approve"))
    empty_server.advance_clock(91 * DAY)
    empty_server.operate(lambda context: retention.apply_retention(context.service, days=30))
    assert len(data(source.get("/v1/source/actions"))) == 2
    data(source.claim(source.look("still good")["action"]), 201)
    for state in ("done", "failed", "outcome_unknown", "rejected", "lapsed"):
        assert source.gate(state)["state"] == source.look(state)["state"] == state
    assert refusal(source.ask_gate("done", title="Other?")) == (409, "IDEMPOTENCY_KEY_REUSED")
    assert "Already done" in message(source.create(title="Ship?", gate={"key": "done"}))
    assert source.gate("failed", 2)["state"] == "pending"


def test_a_waiter_is_woken_by_the_answer_and_missed_once_it_has_gone(server, source, person, visitor):
    def is_unattended():
        return server.service.database.read(
            lambda db: waiters.is_unattended(db, actions.get(db, action["id"]), db.now_ms())
        )

    action = source.gate("a")["action"]
    assert not is_unattended()
    server.advance_clock(120)
    assert is_unattended()
    with ThreadPoolExecutor() as pool:
        pool.submit(visitor.get, f"/actions/{action['id']}/live?seen=1&hold=1")
        eventually(lambda: action["id"] in server.service.signals.topics())
        server.operate(lambda context: note_waiters(context.service))
        assert is_unattended(), "whoever has its page open does not wait for it"

        waiting = pool.submit(source.look, "a", wait_seconds=30)
        eventually(lambda: action["id"] in server.service.signals.topics(onlookers=False))
        server.operate(lambda context: note_waiters(context.service))
        assert not is_unattended()
        data(person.decide(action, "approve"))
        assert waiting.result(10)["state"] == "approved"
