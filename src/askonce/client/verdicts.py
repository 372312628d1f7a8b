"""What an Action means for the caller who asked it. Pure: each check returns, or raises `DoNotRun`."""

from typing import get_args

from askonce.client.errors import (
    AlreadyDone,
    AttemptRefused,
    FailedEarlier,
    NotAnswered,
    NotUnderstood,
    OutcomeUnknown,
    Rejected,
    RunningElsewhere,
    Superseded,
)
from askonce.protocol.approval import approval_option_id, is_rejection, permits_execution
from askonce.protocol.fields import ActorType, ExecutionState, OutcomeStatus, Status
from askonce.protocol.interactions import InteractionType, SingleChoice
from askonce.protocol.responses import Action, VotingState
from askonce.protocol.tolerant import Unknown

# Options that nobody would take for a go-ahead, whatever the others are called.
_REFUSALS = frozenset({"reject", "no", "deny"})


def require_understood(action: Action) -> None:
    """All that says whether work may run, or may be asked for again, is known to this version."""
    for what, value, known in [
        ("status", action.status, Status),
        ("decider", action.resolved_by_type, ActorType),
        ("answer", action.response and action.response.type, InteractionType),
        ("vote", action.approval_progress and action.approval_progress.state, VotingState),
        ("execution", action.execution and action.execution.state, ExecutionState),
        ("outcome", action.outcome and action.outcome.status, OutcomeStatus),
    ]:
        if value is not None and value not in get_args(known):
            raise not_understood(action, what, value)
    if isinstance(action.interaction, Unknown):
        raise not_understood(action, "question", action.interaction.type)


def not_understood(action: Action, what: str, value: object) -> NotUnderstood:
    return NotUnderstood(
        f"The {what} of {action.id} is {value!r}, which this version of askonce does not understand. "
        f"Upgrade it, or see {action.review_url}",
        action,
    )


def require_same_content(action: Action, content_fingerprint: str) -> None:
    if action.content_fingerprint != content_fingerprint:
        raise Superseded(f"Superseded: {action.id} now asks something else.", action)


def require_yes(action: Action, option_id: str | None = None) -> None:
    """A person answered the closed Action, and not with a no."""
    require_understood(action)
    because = f": {action.resolution_reason}" if action.resolution_reason else "."
    if action.status != "resolved":
        ending = "expired" if action.status == "expired" else "was cancelled"
        raise NotAnswered(f"{action.id} {ending} with no answer{because}", action)
    if action.resolved_by_type != "user":
        raise NotAnswered(
            f"{action.id} was closed by the {action.resolved_by_type}, not by a person.", action
        )
    if is_rejection(action.interaction, action.approval_policy, action.response):
        raise Rejected(f"Rejected by {decider(action)}{because}", action)
    if not _is_a_go_ahead(action, option_id):
        raise Rejected(
            f"Not approved: {decider(action)} chose {action.resolution_option_id!r}{because}", action
        )


def require_unspent(action: Action) -> None:
    """Nobody has acted on the approval."""
    require_understood(action)
    if outcome := action.outcome:
        when = f"{outcome.created_at:%Y-%m-%d %H:%M} UTC"
        if outcome.status == "success":
            raise AlreadyDone(f"Already done, on {when} ({action.id}).", action)
        again = f" Attempt {action.gate.attempt + 1} asks afresh." if action.gate else ""
        raise FailedEarlier(f"An earlier run failed, on {when} ({action.id}).{again}", action)
    if action.execution and action.execution.state == "outcome_unknown":
        raise OutcomeUnknown(
            f"An earlier run may have done the work. Record what happened at {action.review_url}",
            action,
        )
    if action.execution:
        raise RunningElsewhere(f"Another worker is running {action.id}.", action)


def require_attempt_over(asked: Action, now: Action, option_id: str | None) -> None:
    """The attempt that asked `asked` failed, or has not run and never can. `now` is its Action today."""
    if now.gate != asked.gate:
        return  # Another gate's question replaced it, and what became of that is not this gate's business.
    try:
        require_unspent(now)
        if now.status != "open":
            require_same_content(now, asked.content_fingerprint)
            # This attempt's option says nothing about an earlier question that did not offer it.
            require_yes(now, option_id if any(option.id == option_id for option in now.options) else None)
    except (FailedEarlier, Superseded, NotAnswered, Rejected):
        return
    state = "is still open" if now.status == "open" else "is approved and has not run"
    raise AttemptRefused(f"The attempt before ({now.id}) {state}; run that attempt instead.")


def decider(action: Action) -> str:
    return (action.closed_by and action.closed_by.name) or "a reviewer"


def _is_a_go_ahead(action: Action, option_id: str | None) -> bool:
    """Where one option is the approval, no other is. A plain choice has no wrong answer but a refusal."""
    question, policy = action.interaction, action.approval_policy
    if not isinstance(question, SingleChoice):
        return True
    if option_id or any(option.id == approval_option_id(policy) for option in question.options):
        return permits_execution(question, policy, action.response, option_id)
    return str(action.resolution_option_id).lower() not in _REFUSALS
