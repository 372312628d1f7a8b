"""Gates that share a dedupe key run one at a time, and never an earlier one after a later."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.programs import eventually
from tests.support.server import data, message, refusal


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


def test_two_legs_of_one_run_cannot_share_a_line_while_both_wait(source, person):
    source.gate("eu", dedupe_key="prod", sequence=7)
    assert "matrix" in message(source.ask_gate("us", dedupe_key="prod", sequence=7))
    first = approved(source, person, "eu", sequence=7)
    assert "matrix" in message(source.ask_gate("us", dedupe_key="prod", sequence=7))
    data(source.claim(first))
    assert source.gate("us", dedupe_key="prod", sequence=7)["state"] == "pending"
