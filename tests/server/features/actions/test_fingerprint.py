"""Each field of an Action is in its fingerprint, unless it is named here as no part of a decision."""

from datetime import UTC, datetime, timedelta

from askonce.protocol.content import Content
from askonce.protocol.requests import CreateAction, PatchAction
from askonce.protocol.responses import Action
from askonce.server.features.actions.rules.state import ActionRecord
from tests.support.server import OPTIONS, data, new_person

BLANK = {"title": "Ship?", "interaction": {"type": "boolean", "label": "Ship?"}}
#: What the server works out, or what happens after the question is asked.
NOT_ASKED = {
    *("how", "needs_passkey", "signatures"),
    *("reassigned_to", "stand_in_for", "is_escalated"),
    "message_count",
    *("conversation", "context_request", "pending_questions", "on_it", "snoozes", "snoozed_until"),
    *("id", "status", "source_id", "environment", "version", "action_version", "fingerprint", "content"),
    *("content_fingerprint", "content_version", "unchanged_since_version", "occurrence_count", "event_count"),
    *("created_at", "created_at_ms", "updated_at", "updated_at_ms", "review_url", "control_requests"),
    *("voting", "approval_progress", "closing", "closed_at", "closed_by", "response", "receipt"),
    *("resolution_option_id", "resolution_reason", "resolved_at", "resolved_by", "resolved_by_type"),
    *("reviewed_version", "lease", "execution", "outcome", "disputing_outcome", "verdict", "state"),
    *(
        "source_name",
        "valid_until",
        "withdrawal",
        "place",
        "is_raised",
        "routing",
        "ruling",
        "amendment",
        "amended",
    ),
}
#: Asked for, and free to differ between two requests for one decision.
BESIDE_THE_CONTENT = {
    *("metadata", "dedupe_key", "callback_url", "callback_urls", "expires_at", "expires_in", "expires_at_ms"),
    *("sequence", "run_id", "controls", "context_request_mode"),
}


def test_no_field_is_stored_or_shown_outside_the_content_unless_it_is_named_here():
    fields = {name for kind in (ActionRecord, Action, PatchAction) for name in kind.__struct_fields__}
    assert fields - {*Content.__struct_fields__, "options", "reviewers"} <= NOT_ASKED | BESIDE_THE_CONTENT


def test_each_field_of_a_request_changes_the_fingerprint_and_is_shown(server, source):
    person = new_person(server)
    examples = {
        "title": "Ship now?",
        "description": "Build 42",
        "priority": "high",
        "options": OPTIONS,
        "interaction": {"type": "text", "label": "Why?"},
        "subject": {"build": 42},
        "context": [{"type": "logs", "content": "ok"}],
        "decision_class": "deploy",
        "decision_context": {
            "reason": "A hotfix",
            "proposed_change": "Ship it",
            "risk_level": "low",
            "reversibility": "unknown",
        },
        "open_url": "https://example.com/42",
        "on_expire": {"type": "resolve", "response": {"type": "boolean", "value": False}},
        "visibility": "restricted",
        "assignee_email": person.email,
        "assignee_user_id": person.id,
        "approval_policy": {"mode": "any"},
        "requested_by": "carol",
        "gate": {"key": "deploy-42"},
        "approval_option_id": "later",
        "valid_for": 60,
        "editable": ["build"],
        "require_passkey": True,
        "sequence": 7,
        "controls": [{"key": "logs", "label": "Logs", "kind": "link", "url": "https://example.com/logs"}],
        "context_request_mode": "unsupported",
        "run_id": "nightly-7",
        "metadata": {"run": 7},
        "dedupe_key": "prod",
        "callback_url": "https://example.com/hook",
        "expires_at": (datetime.now(UTC) + timedelta(days=1)).isoformat(),
        "expires_in": 600,
        "reviewer_emails": [person.email],
        "reviewer_user_ids": [person.id],
    }
    assert examples.keys() == set(CreateAction.__struct_fields__), "Give each field an example."
    for name, value in examples.items():
        needs = {
            "options": {"interaction": None},
            "visibility": {"reviewer_user_ids": [person.id]},
            "approval_option_id": {
                "interaction": None,
                "options": [*OPTIONS[:1], {"id": "later", "label": "Later"}],
            },
            "editable": {"subject": {"build": 42}},
            "sequence": {"gate": {"key": "deploy-43"}},
        }.get(name, {})
        body = BLANK | needs
        plain = data(
            (source.test if name == "sequence" else source).post(
                "/v1/actions", BLANK if name == "options" else body
            )
        )
        asked = data(source.post("/v1/actions", body | {name: value}))
        is_content = asked["content_fingerprint"] != plain["content_fingerprint"]
        assert is_content == (name not in BESIDE_THE_CONTENT), name
        if name in Content.__struct_fields__:
            assert asked[name] != plain[name], name
