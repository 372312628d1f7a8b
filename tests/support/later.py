"""A server of some later version: today's, behind a `LossyProxy` that rewrites its answers."""

import json
import math

_OWN_JSON = ("subject", "metadata", "value", "values")
_WHEN = "2100-01-01T00:00:00Z"
_PROGRESS = dict.fromkeys(["required_approvals", "approval_count", "eligible_reviewer_count"], 1)
_PROGRESS |= {"state": "approved", "rejection_count": 0, "remaining_approvals": 0, "votes": []}
_VOTE = dict.fromkeys(["reviewer_email", "option_id", "response", "reason"])
_VOTE |= {"id": "v", "reviewer_user_id": "u", "outcome": "abstain", "action_version": 1, "created_at": _WHEN}

SLIDER = {"type": "slider", "label": "How much?", "stops": [1, 10]}
RECORDING = {"type": "recording", "title": "The plan", "digest": "sha256:4f1c"}

#: Changes to an Action that have no bearing on whether work may run.
ADDITIONS = {
    "priority": "critical",
    "visibility": "private",
    "context": [
        RECORDING,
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

#: After this, nobody can say that an Action or a gate is approved and unspent.
UNKNOWN_STATE = {"state": "vetoed"}
#: What an Action from 0.1.0's server reads as, whatever became of it.
NO_VERDICT = {"verdict": "pending", "state": "pending"}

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
            if of in (action := result.get("action") or result):
                action.update(changes or {})
                if action is not result:  # A gate, which has its Action's state.
                    result["state"] = action["state"]
        return status, json.dumps(grown(answer)).encode()

    proxy.rewrite = rewrite


def answer_polls(proxy, status, body, times=math.inf):
    def rewrite(request, *real):
        is_spoiled = request.method == "GET" and len(proxy.requests("GET")) <= times
        return (status, body) if is_spoiled else real

    proxy.rewrite = rewrite
