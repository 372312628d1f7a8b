"""A repeat is not a second question, and an edit is a new version."""

import pytest

from askonce.server.features.actions.store import actions
from tests.support.server import data, new_source, refusal


def test_a_repeat_updates_the_open_action(source):
    first = data(source.create(dedupe_key="prod", description="one"), 201)
    second = data(source.create(dedupe_key="prod", title="Ship build 43?"), 200)
    assert (second["id"], second["title"], second["description"]) == (first["id"], "Ship build 43?", "")
    assert (second["occurrence_count"], second["action_version"]) == (2, 2)
    assert second["fingerprint"] != first["fingerprint"]
    assert second["content_fingerprint"] != first["content_fingerprint"]
    created, updated = source.events(first)
    assert (created["type"], updated["type"]) == ("action.created", "action.updated")
    assert updated["data"]["changed"] == ["title", "description", "interaction"]


def test_an_identical_repeat_keeps_the_deadline_and_the_content_fingerprint(source):
    first = source.ask(dedupe_key="disk", expires_in=600, metadata={"used": 91})
    repeat = source.ask(dedupe_key="disk", expires_in=9000, metadata={"used": 92})
    assert (repeat["expires_at"], repeat["metadata"]) == (first["expires_at"], {"used": 92})
    assert repeat["content_fingerprint"] == first["content_fingerprint"]
    assert (repeat["action_version"], repeat["occurrence_count"]) == (2, 2)
    assert repeat["fingerprint"] != first["fingerprint"]
    assert source.ask(dedupe_key="disk", priority="high", expires_in=9000)["expires_at"] > first["expires_at"]
    assert source.ask(dedupe_key="disk")["expires_at"] is None


@pytest.mark.parametrize("other", [True, 1.0, "1"])
def test_values_that_python_calls_equal_are_still_other_content(source, person, other):
    first = source.ask(dedupe_key="k", subject={"n": 1})
    source.ask(dedupe_key="k", subject={"n": other})
    assert repr(source.read(first)["subject"]) == repr({"n": other})
    assert refusal(person.decide(first, "approve", allow_repeats=True)) == (409, "ACTION_CHANGED")


@pytest.mark.parametrize("ending", ["resolve", "cancel", "deadline"])
def test_after_an_action_closes_the_next_request_opens_another(server, source, ending):
    first = source.ask(dedupe_key="prod", expires_in=600)
    if ending == "deadline":
        server.advance_clock(600, run_timers=False)
    else:
        data(source.act(first, ending))
    second = data(source.create(dedupe_key="prod"), 201)
    assert (second["id"] != first["id"], second["occurrence_count"]) == (True, 1)
    assert source.read(first)["status"] != "open"


def test_dedupe_keys_are_scoped_by_source_and_environment(server, source):
    assert (
        len({caller.ask(dedupe_key="k")["id"] for caller in (source, source.test, new_source(server))}) == 3
    )


def test_no_merge_reveals_an_action_or_drops_a_requester(source, person, admin):
    source.ask(
        dedupe_key="k", visibility="restricted", reviewer_emails=[person.email], requested_by="A@example.com"
    )
    merged = source.ask(dedupe_key="k", title="Other", requested_by=["b@example.com"])
    assert (merged["visibility"], merged["requested_by"]) == (
        "restricted",
        ["a@example.com", "b@example.com"],
    )
    assert [reviewer["user_id"] for reviewer in merged["reviewers"]] == [person.id]


def test_other_reviewers_supersede_whoever_asked_for_the_first_ones(source, person, admin):
    first = source.ask(dedupe_key="k", reviewer_emails=[person.email, admin.email])
    source.ask(dedupe_key="k", reviewer_user_ids=[admin.id, person.id])
    third = source.ask(dedupe_key="k", reviewer_emails=[person.email])
    assert third["content_fingerprint"] != first["content_fingerprint"]
    assert [event["data"].get("identical_repeat") for event in source.events(first)] == [None, True, None]
    assert refusal(person.decide(first, "approve", allow_repeats=True)) == (409, "ACTION_CHANGED")
    data(person.decide(third, "approve"))
    assert refusal(source.claim(first)) == (409, "NOT_APPROVED")


def test_every_content_that_could_have_been_read_is_kept(server, source):
    for title in ["one", "one", "two", "three"]:
        action = source.ask(dedupe_key="k", title=title)
    data(source.patch(action, expires_in=600))
    data(source.patch(action, title="four"))

    def titles(db):
        stored = actions.get(db, action["id"])
        return [actions.content_at(db, stored, version).title for version in range(1, 7)]

    assert server.service.database.read(titles) == ["one", "one", "two", "three", "three", "four"]


def test_a_patch_replaces_the_given_fields_and_null_clears(source):
    action = source.ask(
        description="kept", open_url="https://example.com", expires_in=600, subject={"a": None}
    )
    patched = data(source.patch(action, title="New", open_url=None, expires_at=None))
    assert (patched["title"], patched["description"], patched["subject"]) == ("New", "kept", {"a": None})
    assert (patched["open_url"], patched["expires_at"]) == (None, None)
    assert (patched["action_version"], patched["occurrence_count"]) == (2, 1)
    assert patched["fingerprint"] != action["fingerprint"]


def test_a_patched_title_is_the_question_too(source):
    patched = data(source.patch(source.ask(priority="high"), title="Ship build 43?", priority=None))
    assert patched["content_fingerprint"] == source.ask(title="Ship build 43?")["content_fingerprint"]


def test_only_a_real_change_of_content_or_deadline_makes_a_version(source):
    action = source.ask()
    assert data(source.patch(action, title=action["title"], description=None))["action_version"] == 1
    noted = data(source.patch(action, metadata={"reading": 2}))
    assert (noted["metadata"], noted["fingerprint"]) == ({"reading": 2}, action["fingerprint"])
    postponed = data(source.patch(action, expires_in=600))
    assert (postponed["action_version"], postponed["content_fingerprint"]) == (
        2,
        action["content_fingerprint"],
    )


def test_nobody_edits_or_closes_another_callers_question(source):
    pin = {"content_fingerprint": source.ask(dedupe_key="k", title="Mine")["content_fingerprint"]}
    theirs = source.ask(dedupe_key="k", title="Theirs")
    for response in (
        source.patch(theirs, title="X", **pin),
        *(source.act(theirs, verb, **pin) for verb in ("cancel", "resolve")),
    ):
        assert refusal(response) == (409, "ACTION_CHANGED")
    assert source.read(theirs) | {"idempotent_replay": False} == theirs


def test_a_closed_action_cannot_be_edited(source):
    action = data(source.act(source.ask(), "cancel"))
    assert refusal(source.patch(action, title="New")) == (409, "ACTION_NOT_OPEN")


def test_edits_cannot_grow_an_action_without_bound(source):
    action = source.ask(context=[{"type": "logs", "content": "x" * 400_000}])
    assert refusal(source.patch(action, metadata={"text": "x" * 400_000})) == (413, "PAYLOAD_TOO_LARGE")
