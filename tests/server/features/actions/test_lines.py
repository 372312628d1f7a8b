"""Gates that share a dedupe key run one at a time, and never an earlier one after a later."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from askonce.server.embedded import EmbeddedServer
from tests.support.batches import in_one_batch
from tests.support.programs import eventually
from tests.support.rules import rule, set_rules
from tests.support.server import data, message, new_person, new_source, refusal


def approved(source, person, key, **fields):
    action = source.gate(key, dedupe_key="prod", **fields)["action"]
    return data(person.decide(action, "approve"))


def test_an_old_approval_does_not_run_over_a_newer_one(source, person):
    old, new = approved(source, person, "build-1"), approved(source, person, "build-2")
    assert source.look("build-1")["state"] == "approved"
    data(source.claim(new), 201)
    gate = source.gate("build-1", dedupe_key="prod")
    assert (gate["state"], gate["action"]["withdrawal"]["superseded_by"]) == ("superseded", new["id"])
    assert refusal(source.claim(old)) == (409, "NOT_APPROVED")


def test_a_later_question_replaces_an_open_one(source, person):
    first = source.gate("build-1", dedupe_key="prod")["action"]
    assert approved(source, person, "build-2")["id"] == first["id"]
    again = source.gate("build-1", dedupe_key="prod")
    assert (again["state"], again["action"]) == ("superseded", None)
    assert refusal(source.create(title="Ship?", gate={"key": "build-1"}, dedupe_key="prod"))[0] == 409


def test_a_request_below_the_highest_sequence_replaces_nothing(source):
    later = source.gate("run-101", dedupe_key="prod", sequence=101)["action"]
    assert source.gate("run-100", dedupe_key="prod", sequence=100)["state"] == "superseded"
    assert source.read(later) == later
    assert source.gate("run-100", dedupe_key="staging", sequence=100)["state"] == "pending"


def test_the_highest_wins_however_requests_race(source):
    with ThreadPoolExecutor(8) as pool:
        list(
            pool.map(
                lambda n: source.gate(f"run-{n}", dedupe_key="prod", sequence=n), [3, 9, 1, 7, 2, 8, 5, 4]
            )
        )
    assert [one["gate"]["key"] for one in data(source.get("/v1/source/actions"))] == ["run-9"]


def test_a_later_gate_waits_while_an_earlier_is_running_or_unknown(server, source, person):
    first, second = approved(source, person, "build-1"), approved(source, person, "build-2")
    data(source.claim(first), 201)
    for why in ("is running", "a person must record"):
        assert refusal(source.claim(second)) == (409, "LINE_BUSY")
        gate = source.look("build-2")
        assert (gate["state"], gate["waiting_behind"]) == ("approved", first["id"])
        assert why in gate["message"]
        server.advance_clock(61)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(source.look, "build-2", wait_seconds=30)
        eventually(lambda: first["id"] in server.service.signals.topics())
        data(person.report(first))
        assert waiting.result(10)["waiting_behind"] is None
    data(source.claim(second), 201)


def test_of_claims_that_race_one_wins(source, person):
    actions = [approved(source, person, f"build-{n}") for n in range(6)]
    with ThreadPoolExecutor(6) as pool:
        assert sum(answer.is_success for answer in pool.map(source.claim, actions)) == 1


@pytest.fixture(scope="module")
def two_servers(postgres, tmp_path_factory):
    folder, variables = tmp_path_factory.mktemp("data"), {"ASKONCE_DATABASE_URL": postgres.new_database()}
    with EmbeddedServer(folder, variables) as one, EmbeddedServer(folder, variables) as other:
        yield one, other


@pytest.mark.parametrize("is_numbered", [False, True])
def test_two_servers_racing_asks_and_claims_run_a_line_in_order(two_servers, is_numbered):
    source = new_source(two_servers[0])
    data(set_rules(new_person(two_servers[0], is_admin=True), source, rule("all", "true", "approve")))
    ran = []

    def deploy(number):
        here, there = (source.at(two_servers[(number + n) % 2].url) for n in range(2))
        key, worker = f"build-{number}", {"worker_id": f"worker-{number}"}
        fields = {"dedupe_key": "prod", "sequence": number if is_numbered else None}
        gate = here.gate(key, **fields, claim=None if number % 3 else worker)
        is_claimed = gate["is_claimed"]
        while gate["state"] == "approved" and not is_claimed:
            answer = there.claim(gate["action"], **worker)
            if not (is_claimed := answer.is_success):
                assert refusal(answer) in [(409, "LINE_BUSY"), (409, "NOT_APPROVED")]
                gate = here.look(key, wait_seconds=30)
        if is_claimed:
            ran.append(number if is_numbered else gate["action"]["id"])
            assert len(data(there.get("/v1/source/actions", execution="running"))) == 1
            data(here.report(gate["action"], **worker))
        return there.look(key)["state"] if gate["action"] else gate["state"]

    with ThreadPoolExecutor(6) as pool:
        states = list(pool.map(deploy, range(48)))
    assert set(states) <= {"done", "superseded"}
    assert states.count("done") == len(ran) > 1
    assert ran == sorted(set(ran))
    newest = data(source.get("/v1/source/actions", limit=100))
    assert max(newest, key=lambda one: one["id"])["state"] == "done"


@pytest.mark.parametrize(
    ("first", "states"),
    [({"worker_id": "worker-1"}, ["running", "approved"]), (None, ["superseded", "running"])],
)
def test_gates_that_are_asked_and_claimed_in_one_commit_keep_their_order(
    server, source, admin, first, states
):
    data(set_rules(admin, source, rule("all", "true", "approve")))
    one, two = in_one_batch(
        server,
        partial(source.gate, "build-1", dedupe_key="prod", claim=first),
        partial(source.gate, "build-2", dedupe_key="prod", claim={"worker_id": "worker-2"}),
    )
    assert [source.look(key)["state"] for key in ("build-1", "build-2")] == states
    assert two["waiting_behind"] == (first and one["action"]["id"])


def test_a_gate_that_replaces_a_question_can_run_in_that_commit(source, admin):
    data(set_rules(admin, source, rule("small", 'title == "Small?"', "approve")))
    first = source.gate("build-1", dedupe_key="prod")["action"]
    second = source.gate("build-2", title="Small?", dedupe_key="prod", claim={"worker_id": "worker-1"})
    assert (second["action"]["id"], second["is_claimed"]) == (first["id"], True)
    assert "action.approval_withdrawn" not in [event["type"] for event in source.events(first)]


def test_an_abandoned_gate_asks_again_only_if_nothing_has_come_after_it(source):
    for _ in range(2):
        asked = data(source.ask_gate("build-1", dedupe_key="prod"), 201)["action"]
        data(source.act(asked, "cancel", abandon=True))
    later = source.gate("build-2", dedupe_key="prod")["action"]
    assert source.gate("build-1", dedupe_key="prod")["state"] == "superseded"
    assert source.read(later) == later


@pytest.mark.parametrize("sequence", [None, 11])
@pytest.mark.parametrize("ending", ["replaced", "rejected"])
def test_another_attempt_is_no_later_than_its_keys_first(source, person, ending, sequence):
    first = source.gate("build-11", dedupe_key="prod", sequence=sequence)["action"]
    if ending == "rejected":
        data(person.decide(first, "reject"))
    data(person.decide(source.gate("hotfix", dedupe_key="prod")["action"], "reject"))
    assert source.gate("build-11", 2, dedupe_key="prod", sequence=sequence)["state"] == "superseded"
    assert source.gate("hotfix", 2, dedupe_key="prod")["state"] == "pending"
    from_a_new_run = source.gate("build-11", 2, dedupe_key="prod", sequence=12)
    assert from_a_new_run["state"] == ("pending" if sequence else "superseded")


def test_two_legs_of_one_run_cannot_share_a_line_while_both_wait(source, person):
    source.gate("eu", dedupe_key="prod", sequence=7)
    assert "matrix" in message(source.ask_gate("us", dedupe_key="prod", sequence=7))
    first = approved(source, person, "eu", sequence=7)
    assert "matrix" in message(source.ask_gate("us", dedupe_key="prod", sequence=7))
    data(source.claim(first))
    assert source.gate("us", dedupe_key="prod", sequence=7)["state"] == "pending"
