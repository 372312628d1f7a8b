"""A decision is about what was reviewed, and the asker does not answer."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.server import binding, data, message, new_person, new_source, refusal

CHANGED = (409, "ACTION_CHANGED")
FORBIDDEN = (403, "FORBIDDEN")


def fallback(value, kind="single_choice"):
    return {"type": "resolve", "response": {"type": kind, "value": value}}


def test_a_decision_changes_neither_version_nor_fingerprint(source, person):
    action = source.ask()
    data(person.decide(action, "approve", reason="Looks right"))
    decided = source.read(action)
    assert binding(decided) == binding(action)
    assert (decided["status"], decided["resolution_reason"]) == ("resolved", "Looks right")
    assert (decided["resolved_by_type"], decided["resolved_by"]) == ("user", person.id)
    assert decided["resolution_option_id"] == "approve"
    assert decided["response"] == {"type": "single_choice", "value": "approve"}


@pytest.mark.parametrize("missing", ["action_version", "fingerprint"])
def test_both_binding_fields_are_required(source, person, missing):
    response = person.decide(source.ask(), "approve", **{missing: None})
    assert (refusal(response)[0], message(response)) == (422, f"{missing}: is required.")


def test_a_stale_pair_is_refused_with_the_current_one(source, person):
    seen = source.ask(dedupe_key="k")
    current = source.ask(dedupe_key="k", title="Drop the database?")
    for snapshot in (seen, seen | {"action_version": 2}, current | {"action_version": 1}):
        response = person.decide(snapshot, "approve", allow_repeats=True)
        assert refusal(response) == CHANGED
        assert binding(response.json()["error"]["details"]) == binding(current)


def test_a_twin_actions_fingerprint_does_not_fit(source, person):
    assert refusal(person.decide(source.ask(), "approve", fingerprint=source.ask()["fingerprint"])) == CHANGED


def test_a_click_after_forty_identical_repeats_counts_only_if_it_allows_them(source, person):
    seen, *_ = [source.ask(dedupe_key="k") for _ in range(41)]
    assert refusal(person.decide(seen, "approve")) == CHANGED
    decided = data(person.decide(seen, "approve", allow_repeats=True))
    assert (decided["reviewed_version"], decided["action_version"]) == (1, 41)


def test_content_that_changed_and_changed_back_needs_a_fresh_read(source, person):
    seen, _, back = [source.ask(dedupe_key="k", title=title) for title in "ABA"]
    assert back["content_fingerprint"] == seen["content_fingerprint"]
    assert refusal(person.decide(seen, "approve", allow_repeats=True)) == CHANGED


def test_of_people_who_click_together_one_wins_and_the_rest_see_who(server, source):
    action, people = source.ask(), [new_person(server) for _ in range(6)]
    with ThreadPoolExecutor(6) as pool:
        responses = list(pool.map(lambda person: person.decide(action, "approve"), people))
    [winner] = [person for person, response in zip(people, responses, strict=True) if response.is_success]
    for lost in (response for response in responses if response.is_error):
        assert refusal(lost) == (409, "ACTION_NOT_OPEN")
        assert lost.json()["error"]["details"]["closed_by"]["name"] == winner.email


def test_a_deadline_holds_before_any_worker_has_run(server, source, person):
    action = source.ask(expires_in=600)
    server.advance_clock(600, run_timers=False)
    assert refusal(person.decide(action, "approve")) == (409, "ACTION_NOT_OPEN")
    expired = source.read(action)
    assert (expired["status"], expired["response"], expired["resolution_option_id"]) == (
        "expired",
        None,
        None,
    )


def test_a_deadline_passes_by_itself_and_ends_a_wait(source):
    action = source.ask(expires_in=1, on_expire=fallback("reject") | {"reason": "Too late"})
    closed = source.read(action, wait_seconds=30)
    assert (closed["status"], closed["resolved_by_type"]) == ("resolved", "system")
    assert (closed["resolution_option_id"], closed["resolution_reason"]) == ("reject", "Too late")


def test_a_deadline_must_lie_ahead(source):
    for when in (
        "2001-01-01T00:00:00Z",
        "9999-12-31T23:59:59-23:00",
        "0001-01-01T00:00:00+23:00",
        "2099-01-01T00:00:00",
    ):
        assert "expires_at" in message(source.create(expires_at=when))


def test_cancelling_carries_no_answer_and_can_be_repeated(source, person):
    action = source.ask()
    cancelled = data(source.act(action, "cancel", reason="Build withdrawn"))
    assert (cancelled["status"], cancelled["response"], cancelled["receipt"]) == ("cancelled", None, None)
    assert data(source.post(f"/v1/actions/{action['id']}/cancel")) == cancelled
    assert refusal(person.decide(action, "approve")) == refusal(source.act(action, "resolve"))
    assert refusal(source.act(data(source.act(source.ask(), "resolve")), "cancel")) == (
        409,
        "ACTION_NOT_OPEN",
    )


def test_a_live_key_may_close_its_question_but_not_answer_it(source):
    action = source.ask()
    assert refusal(source.decide(action, "approve")) == FORBIDDEN
    assert refusal(source.act(action, "resolve", option_id="approve")) == FORBIDDEN
    assert refusal(source.act(action, "resolve", response=fallback("approve")["response"])) == FORBIDDEN
    assert refusal(source.act(action, "resolve", action_version=2)) == CHANGED
    closed = data(source.act(action, "resolve", reason="Recovered"))
    assert (closed["status"], closed["resolved_by_type"], closed["response"]) == ("resolved", "source", None)


def test_a_live_key_cannot_answer_through_its_deadline_or_an_override(source, person):
    action = source.ask(dedupe_key="k")
    boolean = {"type": "boolean", "label": "Go?"}
    for response in (
        source.create(expires_in=1, on_expire=fallback("approve")),
        source.create(dedupe_key="k", expires_in=1, on_expire=fallback("approve")),
        source.patch(action, expires_in=1, on_expire=fallback("approve")),
        source.create(interaction=boolean, on_expire=fallback(True, "boolean")),
        source.create(
            options=[{"id": id, "label": id} for id in ("approve", "canary")], on_expire=fallback("canary")
        ),
        source.create(interaction={"type": "text", "label": "Name?"}, on_expire=fallback("x", "text")),
        source.create(approval_policy={"mode": "any", "allow_source_override": True}),
    ):
        assert refusal(response) == FORBIDDEN
    upside_down = {"mode": "any", "approval_option_id": "reject", "rejection_option_id": "approve"}
    assert refusal(source.create(approval_policy=upside_down, on_expire=fallback("approve")))[0] == 422
    data(source.create(interaction=boolean, on_expire=fallback(False, "boolean")))


def test_a_source_with_leave_answers_as_itself_never_as_a_person(server):
    trusted = new_source(server, allow_self_resolve=True)
    answered = data(trusted.act(trusted.ask(), "resolve", option_id="approve"))
    assert (answered["resolution_option_id"], answered["resolved_by_type"]) == ("approve", "source")
    assert refusal(trusted.decide(trusted.ask(), "approve")) == FORBIDDEN
    timed = trusted.ask(expires_in=600, on_expire=fallback("approve"))
    server.advance_clock(600)
    assert trusted.read(timed)["resolved_by_type"] == "system"


def test_withdrawing_a_sources_leave_stops_the_fallbacks_that_it_has_set(server, admin):
    source = new_source(server, allow_self_resolve=True)
    action = source.ask(expires_in=600, on_expire=fallback("approve"))
    change = {"policy": {"allow_self_resolve": False}}
    data(admin.request("PATCH", f"/v1/admin/sources/{source.id}", change, key="k"))
    assert refusal(source.patch(action, subject={"other": 1})) == FORBIDDEN
    server.advance_clock(600)
    assert source.read(action)["status"] == "expired"


def test_a_damaged_row_holds_up_no_other_deadline(server, source):
    damaged, sound = source.ask(expires_in=500), source.ask(expires_in=600)
    transact = server.service.database.transact
    transact(lambda tx: tx.execute("UPDATE actions SET content = '{' WHERE id = ?", damaged["id"]))
    server.advance_clock(600)
    assert source.read(sound)["status"] == "expired"
    transact(lambda tx: tx.execute("DELETE FROM actions WHERE id = ?", damaged["id"]))


def test_a_test_key_plays_a_reviewer_in_its_own_environment_only(source):
    played = data(source.test.decide(source.test.ask(), "approve"))
    assert (played["environment"], played["resolved_by_type"]) == ("test", "user")
    assert refusal(source.test.decide(source.ask(), "approve")) == (404, "NOT_FOUND")


def test_a_notice_is_marked_done_with_no_answer(source, person):
    notice = source.ask(options=[])
    assert refusal(person.decide(notice, "approve"))[0] == 422
    assert data(person.decide(notice))["response"] is None
    assert refusal(person.decide(source.ask()))[0] == 422
