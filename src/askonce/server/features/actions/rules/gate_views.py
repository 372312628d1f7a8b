"""A gate as callers see it. The words are the server's, so that every client says the same."""

from collections.abc import Callable

from askonce.protocol.fields import State
from askonce.protocol.responses import Action
from askonce.server.features.actions.rules.approvals import because, describe
from askonce.server.features.actions.rules.gates import Standing

_MAY_ASK_AFRESH = ("rejected", "answered", "not_answered", "revoked", "lapsed", "failed")
_WITHOUT_ITS_ACTION: dict[State, str] = {
    "done": "Already done ({id}).",
    "failed": "An earlier run failed ({id}).",
    "superseded": "Superseded by later work with the same dedupe key ({id}).",
    "rejected": "It was rejected ({id}).",
    "revoked": "The approval was revoked ({id}).",
    "lapsed": "The approval has lapsed ({id}).",
}


def message(standing: Standing, action: Action | None, overtaken_by: Callable[[], str] = str) -> str:
    """`overtaken_by` finds the Action of later work in the attempt's line."""
    attempt, state = standing
    if action:
        sentence = _sentence(state, action)
    else:
        sentence = _WITHOUT_ITS_ACTION.get(state, "It closed with no answer ({id}).").format(
            id=attempt.action_id
        )
    if state not in _MAY_ASK_AFRESH:
        return sentence
    if later_id := overtaken_by():
        return f"{sentence} Later work has been asked since ({later_id}), which supersedes another attempt."
    return f"{sentence} Attempt {attempt.number + 1} asks afresh."


def _sentence(state: State, action: Action) -> str:
    by, reason = action.closed_by and action.closed_by.name, because(action.resolution_reason)
    when = f"{action.outcome.created_at:%Y-%m-%d %H:%M} UTC" if action.outcome else ""
    if action.withdrawal and not action.outcome:
        return describe(action.withdrawal)
    match state:
        case "pending" if (votes := action.approval_progress) and (
            votes.eligible_reviewer_count < votes.required_approvals
        ):
            return (
                f"It needs {votes.required_approvals} approvals, and only {votes.eligible_reviewer_count} "
                f"can be given until an admin adds reviewers. It stays open at {action.review_url}"
            )
        case "pending":
            return f"No answer yet. It stays open at {action.review_url}"
        case "approved" | "rejected":
            return f"{state.capitalize()} by {by}{reason}"
        case "answered":
            return f"Not approved: {by} chose {action.resolution_option_id!r}{reason}"
        case "running":
            return f"Another worker is running {action.id}."
        case "outcome_unknown":
            return f"An earlier run may have done the work. Record what happened at {action.review_url}"
        case "done":
            return f"Already done, on {when} ({action.id})."
        case "failed":
            return f"An earlier run failed, on {when} ({action.id}). Check how far it got."
        case "abandoned":
            return f"{action.id} was withdrawn when its asker stopped. The next run asks again."
    if action.status == "resolved":
        return f"{action.id} was closed by the {action.resolved_by_type}, not by a person."
    return (
        f"{action.id} {'expired' if action.status == 'expired' else 'was cancelled'} with no answer{reason}"
    )
