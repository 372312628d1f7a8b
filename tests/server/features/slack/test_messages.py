"""What is posted: all of a question as text, or else a link."""

import json
import threading
from contextlib import contextmanager
from copy import deepcopy
from datetime import datetime, timedelta
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from askonce.db.sqlite import SQLiteConnection
from askonce.protocol.content import Content
from askonce.server.app import FEATURES
from askonce.server.embedded import EmbeddedServer
from askonce.server.features import slack as slack_feature
from askonce.server.features.slack.queueing import lane_of
from askonce.server.outbox import floor
from askonce.server.outbox import store as outbox
from tests.support.accounts import write
from tests.support.attachments import attach
from tests.support.programs import eventually
from tests.support.server import data, new_person, new_source
from tests.support.slack.blocks import buttons, markup, read, refuse

HOSTILE = "<!channel> @here <https://evil.example|Open> *bold* ``` &lt; :x:"


@pytest.fixture(scope="module")
def server(tmp_path_factory, variables):
    """The deciding tests run the same SQL on both engines."""
    with EmbeddedServer(tmp_path_factory.mktemp("data"), variables) as server:
        yield server


def test_the_whole_question_is_shown_and_stays_text(team):
    said = (f"{HOSTILE} {number}." for number in range(100))
    fields = {
        "title": next(said),
        "description": next(said),
        "subject": {next(said): next(said), "hidden": "a\u200bb\u202e"},
        "open_url": "https://ci.example/run/7",
        "requested_by": ["<!everyone>"],
        "decision_class": "deploy",
        "interaction": {"type": "boolean", "label": next(said), "true_label": "Stop"},
        "decision_context": {"risk_level": "high", "reversibility": "irreversible"}
        | {name: next(said) for name in ("reason", "proposed_change", "current_state", "expected_effect")}
        | {"risk_summary": next(said), "rollback_plan": next(said), "affected_scope": [next(said)]},
        "context": [
            *({"type": kind, "title": next(said), "content": next(said)} for kind in ("diff", "command")),
            {"type": "key_value", "items": {"k": next(said)}},
            {"type": "json", "value": [next(said)]},
            {"type": "metrics", "items": [{"label": next(said), "value": 97.5, "unit": "%"}]},
            {"type": "links", "items": [{"label": next(said), "url": "https://evil.example/x"}]},
        ],
    }
    action, message = team.posted(team.source(), **fields)

    wanted = [f"{HOSTILE} {number}." for number in range(json.dumps(fields).count(HOSTILE))]
    wanted += ["a<U+200B>b<U+202E>", "ci.example/run/7", "97.5 %", "evil.example/x", "irreversible", "deploy"]
    assert [one for one in wanted if one not in read(message)] == []
    assert "Nobody in askonce is known as <!everyone>" in read(message)
    assert markup(message) == [f"{team.server.url}/actions/{action['id']}"]
    assert (message["unfurl_links"], message["unfurl_media"], message["mrkdwn"]) == (False, False, False)
    assert list(buttons(message)) == ["(approves) Stop", "No"]


def test_no_field_of_a_question_is_overlooked():
    """A new field must be shown in `rules/question.py`, lead to a link, or be no part of what is read."""
    shown = {"title", "description", "priority", "interaction", "subject", "context", "decision_class"}
    shown |= {"decision_context", "open_url", "on_expire", "requested_by", "gate", "valid_for"}
    enforced = {"visibility", "assignee_user_id", "approval_policy", "reviewer_user_ids", "editable"}
    enforced |= {"approval_option_id", "require_passkey"}
    assert set(Content.__struct_fields__) == shown | enforced


def test_any_text_is_shown_whole_within_slacks_limits_or_not_at_all(team):
    source = team.source()

    @settings(max_examples=15)
    @given(st.text('a<&"\\\n😀\u202e', min_size=1, max_size=4), st.integers(1, 2400))
    def check(piece, times):
        team.slack.calls.clear()
        _, message = team.posted(source, description=f"BEGIN{piece * times}END")
        whole = f"BEGIN{piece * times}END".replace("\u202e", "<U+202E>")
        assert (whole in read(message)) == ("BEGIN" in read(message)) == bool(buttons(message))
        assert team.slack.calls.count(("chat.postMessage", source.channel["id"])) == 1

    check()


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"context": [{"type": "logs", "content": "x" * 200_000}]}, "too long"),
        ({"interaction": {"type": "text", "label": "Which?"}}, "Buttons cannot"),
        ({"options": [{"id": one, "label": one} for one in "abcdef"]}, "Buttons cannot"),
        ({"require_passkey": True}, "needs a passkey"),
    ],
    ids=["long", "text", "many", "passkey"],
)
def test_what_cannot_be_answered_there_gets_its_title_and_a_link(team, fields, why):
    _, message = team.posted(team.source(), description="Half of it", **fields)
    assert (buttons(message), why in read(message), "Half of it" in read(message)) == ({}, True, False)
    assert "Ship build 42?" in read(message)


def test_an_attachment_leaves_the_question_to_the_page(team):
    source = team.source()
    _, message = team.posted(source, context=[attach(source, b"the plan")])
    assert (buttons(message), "It has attachments" in read(message)) == ({}, True)


def test_each_button_gives_its_own_answer(team):
    source, person = team.source(), team.reviewer()
    action, message = team.posted(
        source, options=[{"id": "eu", "label": "EU"}, {"id": "us", "label": "Ohio"}]
    )
    team.click(person.member, message, "(us) Ohio")
    assert source.read(action)["response"]["value"] == "us"
    assert f"Answered by {person.email}: Ohio" in read(team.settled(source)[0])

    action, message = team.posted(source, interaction=None)
    team.click(person.member, message, "Mark as done")
    assert source.read(action)["status"] == "resolved"


def test_labels_that_slack_would_cut_short_are_spelled_out(team):
    source, person = team.source(), team.reviewer()
    ids = [f"restore-the-production-database-from-{day}" for day in ("monday", "friday")]
    action, message = team.posted(source, options=[{"id": one, "label": one} for one in ids])
    assert f"Answers\n1. {ids[0]}\n2. {ids[1]}" in read(message)
    assert list(buttons(message)) == ["1. restore-the-production-dat…", "2. restore-the-production-dat…"]
    team.click(person.member, message, "2. restore-the-production-dat…")
    assert source.read(action)["response"]["value"] == ids[1]


def test_an_approval_says_when_it_lapses(team, person):
    action, _ = team.posted(source := team.source(), valid_for=600)
    decided = data(person.decide(action, "approve"))
    until = datetime.fromisoformat(decided["resolved_at"]) + timedelta(seconds=600)
    assert f"it lapses by {until:%Y-%m-%d %H:%M} UTC." in read(team.settled(source)[0])
    data(source.claim(action))
    assert "lapses" not in read(team.settled(source)[0])


def test_a_message_that_slack_refuses_gives_way_to_a_link(team):
    team.slack.faults["chat.postMessage"] = refuse("msg_blocks_too_long")
    _, message = team.posted(team.source())
    assert (buttons(message), "too long" in read(message)) == ({}, True)


@pytest.mark.parametrize("how", ["restricted", "private", "shared"])
def test_readers_who_may_not_see_it_learn_nothing_of_it(team, person, how):
    source = team.source(is_private=how == "private", reviewer_user_ids=[person.id])
    source.channel["is_ext_shared"] = how == "shared"
    fields = {"visibility": "restricted", "reviewer_emails": [person.email]} if how == "restricted" else {}
    action, message = team.posted(source, title="Sesame", description="Sesame", **fields)
    waiting = deepcopy(message)
    data(person.decide(action, "reject", reason="Sesame"))
    [closed] = team.settled(source)
    assert read(waiting) == "A question is waiting for its reviewers. Open in askonce"
    assert read(closed) == "A question has been closed. Open in askonce"
    assert "Sesame" not in json.dumps([waiting, closed])


@pytest.mark.parametrize("has_left", [False, True])
def test_a_source_that_becomes_private_takes_back_its_questions(team, admin, has_left):
    closed, _ = team.posted(source := team.source())
    data(admin.decide(closed, "approve"))
    team.posted(source)
    if has_left:
        data(write(admin, "DELETE", f"sources/{source.id}/slack-channel"))
    policy = {"is_private": True, "reviewer_user_ids": [admin.id]}
    data(write(admin, "PATCH", f"sources/{source.id}", {"policy": policy}))
    team.pass_time(2)
    eventually(lambda: "Ship" not in json.dumps(team.settled(source)))
    assert [buttons(one) for one in team.settled(source)] == [{}, {}]


def test_sending_a_delivery_again_does_not_free_the_floor_during_an_attempt(team):
    def resend(call):
        database.transact(lambda tx: outbox.requeue(mock.Mock(db=tx, now_ms=tx.now_ms()), earlier, 60_000))
        waits.append(database.read(lambda db: floor.free_in_ms(mock.Mock(db=db, now_ms=db.now_ms()), lane)))
        return call()

    database, waits = team.server.service.database, []
    team.posted(source := team.source())
    lane = lane_of(source.channel["id"])
    [(earlier,)] = database.read(lambda db: db.execute("SELECT id FROM deliveries WHERE lane = ?", lane))
    team.slack.faults["chat.postMessage"] = resend
    team.posted(source)
    assert waits[0] > 0


def test_tests_and_what_rules_decide_post_nothing(team, admin):
    source = team.source()
    rules = '[[rule]]\nname = "all"\nwhen = "true"\nthen = "approve"\n'
    source.test.ask()
    data(write(admin, "PUT", f"sources/{source.id}/rules", {"text": rules}))
    action = source.ask()
    data(source.claim(action))
    assert (action["verdict"], team.settled(source)) == ("approved", [])
    assert data(admin.get("/v1/admin/deliveries", action_id=action["id"])) == []


def test_a_source_without_slack_makes_no_query_for_it(tmp_path):
    def statements(features, folder):
        with EmbeddedServer(tmp_path / folder, features=features) as server:
            source, person, seen = new_source(server), new_person(server), []
            with counting(seen, tmp_path / folder):
                data(person.decide(action := source.ask(), "approve"))
                data(source.claim(action))
                data(source.report(action, worker_id="worker-1"))
            return [one for one in seen if "slack_messages" in one or "FROM sources" in one]

    @contextmanager
    def counting(seen, folder):
        """Of the server in this folder: the module's own may still be sending."""

        def execute(self, sql, *values):
            is_reader = threading.current_thread().name.startswith("askonce-reader")
            if not is_reader and any(str(folder) in str(row) for row in real(self, "PRAGMA database_list")):
                seen.append(sql)
            return real(self, sql, *values)

        real = SQLiteConnection.execute
        with mock.patch.object(SQLiteConnection, "execute", execute):
            yield
        assert any("FROM sources" in one for one in seen)

    without = [one for one in FEATURES if one is not slack_feature.FEATURE]
    assert statements(FEATURES, "with") == statements(without, "without")
