"""A server of some later version: today's, behind a `LossyProxy` that rewrites its answers."""

import json
import math

_OWN_JSON = ("subject", "metadata", "value", "values")
_WHEN = "2100-01-01T00:00:00Z"
_PROGRESS = dict.fromkeys(["required_approvals", "approval_count", "eligible_reviewer_count"], 1)
_PROGRESS |= {"state": "approved", "rejection_count": 0, "remaining_approvals": 0, "votes": []}
_VOTE = dict.fromkeys(["reviewer_email", "option_id", "response", "reason"])
_VOTE |= {"id": "v", "reviewer_user_id": "u", "outcome": "abstain", "action_version": 1, "created_at": _WHEN}
_EXECUTION = {"action_id": "a", "state": "queued", "claimed_at": _WHEN, "lease_expires_at": _WHEN}
_OUTCOME = {"id": "o", "action_id": "a", "status": "partial", "action_version": 1, "fingerprint": "f"}
_OUTCOME |= {"duration_ms": None, "rollback": False, "reason_code": None, "note": "", "created_at": _WHEN}
_OUTCOME |= {"reported_by": {"type": "rule"}}

SLIDER = {"type": "slider", "label": "How much?", "stops": [1, 10]}
ATTACHMENT = {"type": "attachment", "title": "The plan", "digest": "sha256:4f1c"}

#: Changes to an Action that have no bearing on whether work may run.
ADDITIONS = {
    "priority": "critical",
    "visibility": "private",
    "context": [
        ATTACHMENT,
        {"type": "key_value", "items": {"nested": {"in": "side"}}},
        {"type": "links", "items": [{"label": "Run", "url": "/runs/1"}]},
        {"type": "logs", "content": "ok", "title": "x" * 600},
    ],
    "decision_context": {
        "reason": "r",
        "proposed_change": "c",
        "risk_level": "grave",
        "reversibility": "dear",
    },
    "on_expire": {"type": "escalate", "to": ["group:leads"]},
    "approval_policy": {"mode": "weighted", "required_approvals": 200, "schema_version": 2},
    "approval_progress": _PROGRESS | {"votes": [_VOTE]},
    "closed_by": {"type": "group", "name": "finance"},
}

#: Changes to an Action after which nobody can say that it is approved and unspent.
UNKNOWN_STATES = {
    "status": {"status": "revoked"},
    "decider": {"resolved_by_type": "rule"},
    "question": {"interaction": SLIDER},
    "answer": {"response": {"type": "slider", "value": "approve"}},
    "vote": {"approval_progress": _PROGRESS | {"state": "vetoed"}},
    "execution": {"execution": _EXECUTION},
    "outcome": {"outcome": _OUTCOME},
}

UNREADABLE = [
    (200, b'{"data": {"id": "act_1", "phase": "open"}}'),
    (200, b'{"data": []}'),
    (200, b"<h1>Sign in to the network</h1>"),
    (302, b""),
    (404, b"404 page not found"),
]
#: What a gateway or a later server may say for a while: how many times, to a client of what `max_seconds`.
PASSING = [
    (404, b"404 page not found", 2, 60),
    (502, b"<h1>Bad Gateway</h1>", 25, 0.05),
    (503, b'{"error": {"code": "UPGRADING", "message": "Soon.", "hint": 1}}', 25, 0.05),
]


def grown(value):
    """With a new field in every object, but for those that are the caller's own."""
    if isinstance(value, list):
        return [grown(item) for item in value]
    if not isinstance(value, dict):
        return value
    own = (*_OWN_JSON, "items") if value.get("type") == "key_value" else _OWN_JSON
    fields = {name: item if name in own else grown(item) for name, item in value.items()}
    return fields | {"added_later": {"since": [2]}}


def serve(proxy, changes=None, *, of="review_url"):
    """Grow every answer, and make these changes to each result that has the field `of`."""

    def rewrite(request, status, body):
        answer = json.loads(body)
        results = answer.get("data", answer)
        for result in results if isinstance(results, list) else [results]:
            if of in result:
                result.update(changes or {})
        return status, json.dumps(grown(answer)).encode()

    proxy.rewrite = rewrite


def answer_polls(proxy, status, body, times=math.inf):
    def rewrite(request, *real):
        is_spoiled = request.method == "GET" and len(proxy.requests("GET")) <= times
        return (status, body) if is_spoiled else real

    proxy.rewrite = rewrite
