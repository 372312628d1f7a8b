"""An approval is spent once."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.server import data, new_person, refusal

NOT_APPROVED = (409, "NOT_APPROVED")
CLAIMED = (409, "ALREADY_CLAIMED")


@pytest.fixture
def approved(source, person):
    return data(person.decide(source.ask(), "approve"))


def state(response):
    assert refusal(response) == CLAIMED
    return response.json()["error"]["details"]["state"]


def test_of_many_workers_one_acts(source, approved):
    with ThreadPoolExecutor(10) as pool:
        responses = list(pool.map(lambda n: source.claim(approved, f"worker-{n}"), range(10)))
    assert sorted(response.status_code for response in responses) == [201] + [409] * 9
    assert {state(response) for response in responses if response.is_error} == {"running"}
    assert "worker-" not in str([source.read(approved), source.events(approved)])


def test_the_route_never_replays(source, approved):
    data(source.claim(approved, key="k"), 201)
    data(source.claim(approved, key="k"), 200)
    assert state(source.claim(approved, "another", key="k")) == "running"


def test_renewing_keeps_the_lease(server, source, approved):
    for status in (201, 200, 200):
        assert data(source.claim(approved, lease_seconds=600), status)["state"] == "running"
        server.advance_clock(400)
    assert [event["type"] for event in source.events(approved)][2:] == ["action.execution_claimed"]


def test_only_peoples_approval_of_this_content_can_be_taken(source, person):
    mine = source.ask(dedupe_key="k", subject={"digest": 1})
    theirs = source.ask(dedupe_key="k", subject={"digest": 2})
    assert refusal(source.claim(theirs)) == NOT_APPROVED
    data(person.decide(theirs, "approve"))
    rejected = data(person.decide(source.ask(), "reject"))
    for refused in (
        source.claim(mine),
        source.claim(rejected),
        source.claim(rejected, option_id="reject"),
        source.claim(data(source.act(source.ask(), "cancel"))),
        source.claim(data(source.act(source.ask(), "resolve"))),
        source.claim(data(person.decide(source.ask(options=[])))),
        source.test.claim(data(source.test.act(source.test.ask(), "resolve", option_id="approve"))),
    ):
        assert refusal(refused) == NOT_APPROVED
    data(source.claim(theirs), 201)


@pytest.mark.parametrize(
    ("kind", "value", "status"),
    [("boolean", True, 201), ("boolean", False, 409), ("text", "no", 201), ("integer", 0, 201)],
)
def test_other_kinds_of_answer(source, person, kind, value, status):
    action = source.ask(interaction={"type": kind, "label": "Well?"})
    data(person.decide(action, response={"type": kind, "value": value}))
    assert source.claim(action).status_code == status


def test_a_worker_says_which_option_it_acts_on(source, person):
    action = source.ask(options=[{"id": "blue", "label": "Blue"}, {"id": "green", "label": "Green"}])
    data(person.decide(action, "green"))
    assert refusal(source.claim(action)) == refusal(source.claim(action, option_id="blue")) == NOT_APPROVED
    data(source.claim(action, option_id="green"), 201)


def test_a_silent_workers_lease_goes_to_people_and_never_to_another_worker(server, source, person, approved):
    data(source.claim(approved, lease_seconds=600))
    assert refusal(person.report(approved)) == (409, "INVALID_STATE")
    server.advance_clock(600)
    assert approved["id"] in [
        found["id"] for found in data(person.get("/v1/me/actions", execution="outcome_unknown"))
    ]
    assert state(source.claim(approved, "another")) == "outcome_unknown"
    assert data(person.report(approved, "failed", note="Nothing ran"), 201)["reported_by"]["id"] == person.id
    assert refusal(source.report(approved, worker_id="worker-1")) == (409, "OUTCOME_CONFLICT")
    assert state(source.claim(approved)) == "finished"


def test_only_a_reviewer_or_an_admin_settles_an_unknown_outcome(server, source, person, admin):
    action = data(person.decide(source.ask(assignee_email=person.email), "approve"))
    data(source.claim(action, lease_seconds=600))
    server.advance_clock(600)
    assert refusal(new_person(server).report(action)) == (403, "FORBIDDEN")
    data(admin.report(action), 201)


def test_the_holder_may_resume_or_report_late_and_nobody_else_may(server, source, approved):
    data(source.claim(approved, lease_seconds=600))
    server.advance_clock(600)
    assert data(source.claim(approved, lease_seconds=600), 200)["state"] == "running"
    server.advance_clock(600)
    assert (
        refusal(source.report(approved)) == refusal(source.report(approved, worker_id="another")) == CLAIMED
    )
    data(source.report(approved, worker_id="worker-1"), 201)
    assert source.read(approved)["execution"]["state"] == "finished"


def test_the_first_outcome_is_final(source, approved):
    key = f"outcome-{approved['id']}"
    first = data(source.report(approved, duration_ms=12, key=key), 201)
    assert data(source.report(approved, duration_ms=12), 200) == first
    assert refusal(source.report(approved, "failed")) == (409, "OUTCOME_CONFLICT")
    assert refusal(source.report(approved, "failed", key=key)) == (409, "IDEMPOTENCY_KEY_REUSED")
    assert source.read(approved)["outcome"] | {"idempotent_replay": False} == first
    assert state(source.claim(approved)) == "finished"


def test_a_caller_that_took_nothing_cannot_spend_an_approval(source, person, approved):
    gated = data(person.decide(source.ask(gate={"key": "deploy"}), "approve"))
    assert (
        refusal(source.report(gated))
        == refusal(source.report(approved, worker_id="w"))
        == (409, "INVALID_STATE")
    )
    data(source.claim(gated), 201)


def test_an_outcome_is_bound_to_the_resolved_version(source, person):
    stale, current = source.ask(dedupe_key="k"), source.ask(dedupe_key="k")
    assert refusal(source.report(current)) == (409, "INVALID_STATE")
    data(person.decide(current, "approve"))
    assert refusal(source.report(stale)) == (409, "ACTION_CHANGED")
