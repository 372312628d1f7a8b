"""From the state that the server gives to the exception that says "do not run". Pure."""

from askonce.client.errors import (
    AlreadyDone,
    ConfigurationError,
    DoNotRun,
    FailedEarlier,
    Lapsed,
    NotAnswered,
    NotUnderstood,
    OutcomeUnknown,
    Rejected,
    Revoked,
    RunningElsewhere,
    StillOpen,
    Superseded,
    api_error,
)
from askonce.protocol.errors import Code
from askonce.protocol.responses import Action

_STOPS: dict[str, type[DoNotRun]] = {
    "pending": StillOpen,
    "approved": StillOpen,  # Its turn has not come.
    "rejected": Rejected,
    "answered": Rejected,
    "not_answered": NotAnswered,
    "abandoned": NotAnswered,
    "revoked": Revoked,
    "lapsed": Lapsed,
    "superseded": Superseded,
    "running": RunningElsewhere,
    "outcome_unknown": OutcomeUnknown,
    "done": AlreadyDone,
    "failed": FailedEarlier,
}
_SPENT = ("running", "outcome_unknown", "done", "failed")


def do_not_run(state: str, message: str, action: Action | None) -> DoNotRun:
    return _STOPS[state](message, action) if state in _STOPS else not_understood(state, action)


def not_understood(state: object, action: Action | None) -> NotUnderstood:
    return NotUnderstood(
        f"The server says {state!r}, which this version of askonce does not understand. Upgrade the older "
        "of the two" + (f", or see {action.review_url}" if action else "."),
        action,
    )


def require_yes(action: Action) -> None:
    """A person answered the closed Action, not with a no, and that stands. It may have been acted on."""
    state = action.verdict if action.state in _SPENT else action.state
    if state == "approved" or (state == "answered" and not action.approval_option_id):
        return
    if state == "pending":
        raise not_understood(action.status, action)
    by = decider(action)
    reason = action.withdrawal.reason if action.withdrawal else action.resolution_reason
    what = {
        "rejected": f"Rejected by {by}",
        "answered": f"Not approved: {by} chose {action.resolution_option_id!r}",
        "revoked": f"The approval of {action.id} was revoked",
        "lapsed": f"The answer to {action.id} has lapsed",
        "superseded": f"{action.id} was superseded",
    }.get(state, f"{action.id} is {action.status}, with no person's answer")
    raise do_not_run(state, what + (f": {reason}" if reason else "."), action)


def require_no_keys(keys: object) -> None:
    """Without a gate's key in it, the signature on last week's question would do for today's."""
    if keys:
        raise ConfigurationError(
            "Reviewers' keys are given (ASKONCE_REVIEWER_KEYS), and only a gate can hold an answer to them. "
            "Use a gate, or ask without the keys."
        )


def require_one_asker(action: Action) -> Action:
    """A bare id does not say whose question is meant, once a merge may have replaced its content."""
    if action.occurrence_count > 1 and action.content_version > 1:
        raise api_error(
            Code.ACTION_CHANGED,
            f"Several requests have asked through {action.id}, and it no longer asks what it first asked. "
            f"If you mean {action.title!r}, give its content fingerprint, {action.content_fingerprint}.",
        )
    return action


def decider(action: Action) -> str:
    """Of a vote that passed, everyone who approved."""
    has_passed = action.verdict == "approved" and action.resolved_by_type == "user"
    votes = action.approval_progress.votes if has_passed and action.approval_progress else []
    approvers = [vote.reviewer_email or "a reviewer" for vote in votes if vote.outcome == "approve"]
    return " and ".join(approvers) or (action.closed_by and action.closed_by.name) or "a reviewer"
