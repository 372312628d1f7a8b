"""An approval is spent once: only its holder can let go of it, and the first outcome is final."""

from collections.abc import Sequence

from msgspec.structs import replace

from askonce.idempotency.rules import digest
from askonce.protocol.errors import Code, Refusal
from askonce.protocol.fields import from_ms
from askonce.protocol.requests import Claim, ReportOutcome
from askonce.protocol.responses import EventType, Outcome
from askonce.protocol.sources import SourcePolicy
from askonce.server.core.callers import SYSTEM, Caller, PersonCaller
from askonce.server.features.actions.rules import approvals
from askonce.server.features.actions.rules.state import (
    ActionRecord,
    Change,
    ExecutionLease,
    require_unchanged,
    step,
)

_REPORTED = ("status", "duration_ms", "rollback", "reason_code", "note")
_NO_WORKER = ""  # No `worker_id` has this hash.


def claim(
    action: ActionRecord, ahead: Sequence[ActionRecord], request: Claim, caller: Caller, now_ms: int
) -> list[Change]:
    """Give the execution to its first worker, or renew that worker's lease.

    `ahead` are the earlier Actions of its line. They go in the commit in which a later one starts, so a claim
    has only to look ahead: no two run together, and none runs after a later one.
    """
    if why_not := _why_not_approved(action, request):
        raise Refusal(
            Code.NOT_APPROVED,
            f"Do not run. {why_not}",
            status=action.status,
            state=approvals.recorded_state(action),
            content_fingerprint=action.content_fingerprint,
        )
    expires_at_ms = now_ms + request.lease_seconds * 1000
    if action.allows("action.execution_claimed"):
        if blocker := blocking(ahead):
            raise Refusal(Code.LINE_BUSY, describe_wait(blocker), waiting_behind=blocker.id)
        lease = ExecutionLease(digest(request.worker_id), now_ms, expires_at_ms)
        reason = "Later work of its line has run."
        passed = [one for earlier in ahead for one in approvals.supersede(earlier, action.id, reason, now_ms)]
        return [*passed, step(action, "action.execution_claimed", caller.actor, now_ms, {}, lease=lease)]
    held = action.lease
    if action.phase == "finished" or not (held and _holds(request.worker_id, held)):
        raise _already_claimed(action)
    lease = replace(held, expires_at_ms=expires_at_ms, lapsed=False)
    if action.allows("action.execution_resumed"):
        return [step(action, "action.execution_resumed", caller.actor, now_ms, {}, lease=lease)]
    return [Change(action, replace(action, lease=lease), event=None)]


def release(action: ActionRecord, worker_id: str, caller: Caller, now_ms: int) -> Change:
    """Only the holder can know that starting again is safe, and only while people are not looking into it."""
    if action.lease is None:
        raise Refusal(Code.INVALID_STATE, "Nobody holds this Action's execution.")
    if action.outcome or not _holds(worker_id, action.lease):
        raise _already_claimed(action)
    if not action.allows("action.execution_released"):
        raise Refusal(Code.INVALID_STATE, "The lease has run out; renew it first, or report an outcome.")
    return step(action, "action.execution_released", caller.actor, now_ms, {}, lease=None)


def blocking(ahead: Sequence[ActionRecord]) -> ActionRecord | None:
    return next((one for one in ahead if one.phase in ("running", "outcome_unknown")), None)


def describe_wait(blocker: ActionRecord) -> str:
    until = "which is running" if blocker.phase == "running" else "whose outcome a person must record"
    return f"It is approved, and waits behind {blocker.id}, {until}."


def lapse(action: ActionRecord, lease: ExecutionLease, now_ms: int) -> Change:
    """The worker went silent. It may have acted, so the work goes to people and never to another worker."""
    return step(action, "action.outcome_unknown", SYSTEM, now_ms, {}, lease=replace(lease, lapsed=True))


def doubt(action: ActionRecord, request: Claim | None, restored_at_ms: int, now_ms: int) -> list[Change]:
    """An approval that came from a backup unspent may have been spent after that backup was made.

    It goes to people only once a worker wants it, so a restore does not raise every old approval at once.
    """
    is_from_backup = action.closing is not None and action.closing.at_ms <= restored_at_ms
    if not is_from_backup or not action.is_unspent or (request and _why_not_approved(action, request)):
        return []
    lease = ExecutionLease(_NO_WORKER, now_ms, now_ms, lapsed=True)
    return [step(action, "action.outcome_unknown", SYSTEM, now_ms, {"cause": "restore"}, lease=lease)]


def report(
    action: ActionRecord, request: ReportOutcome, caller: Caller, policy: SourcePolicy, now_ms: int
) -> list[Change]:
    """The first outcome is final. A worker that contradicts a person's record knows more, so that is kept."""
    if not (action.outcome or action.allows("action.outcome_recorded")):
        raise Refusal(
            Code.INVALID_STATE, f"Only a resolved Action has an outcome; this one is {action.status}."
        )
    require_unchanged(action, version=request.action_version, fingerprint=request.fingerprint)
    if isinstance(caller, PersonCaller):
        if not approvals.may_oversee(caller.person, action, policy):
            raise Refusal(
                Code.FORBIDDEN, "Only this Action's reviewers, or an admin, may record its outcome."
            )
        if action.outcome is None and action.execution_state != "outcome_unknown":
            raise Refusal(
                Code.INVALID_STATE, "A person records the outcome only after the worker has gone silent."
            )
    elif action.lease and not _holds(request.worker_id, action.lease):
        raise _already_claimed(action)
    elif action.lease is None and (request.worker_id or action.content.gate):
        # Otherwise a superseded caller could spend an approval whose work has never run.
        raise Refusal(
            Code.INVALID_STATE, "Nobody has taken this Action's execution; take it before reporting."
        )

    reported = {name: getattr(request, name) for name in _REPORTED}
    outcome = Outcome(
        id=action.child_id("out", 2 if action.outcome else 1),
        action_id=action.id,
        action_version=action.version,
        fingerprint=request.fingerprint,
        reported_by=caller.actor,
        created_at=from_ms(now_ms),
        **reported,
    )
    if (first := action.outcome) is None:
        return [step(action, "action.outcome_recorded", caller.actor, now_ms, reported, outcome=outcome)]
    contradicts = first.reported_by.type == "user" != caller.actor.type and first.status != request.status
    if contradicts and action.disputing_outcome is None:
        kind: EventType = "action.outcome_disputed"
        return [step(action, kind, caller.actor, now_ms, reported, disputing_outcome=outcome)]
    return []


def require_agrees(action: ActionRecord, request: ReportOutcome) -> Outcome:
    """The recorded outcome, if that is what the request said."""
    first = action.outcome
    assert first
    if any(getattr(request, name) != getattr(first, name) for name in _REPORTED):
        kept = " The worker's report is kept beside it, and people are told." * bool(action.disputing_outcome)
        message = f"A different outcome ({first.status}) is already recorded, and the first one is final."
        raise Refusal(Code.OUTCOME_CONFLICT, message + kept, outcome=first)
    return first


def _why_not_approved(action: ActionRecord, request: Claim) -> str | None:
    closing = action.closing
    if closing is None or action.status != "resolved":
        return f"This Action is {action.status}."
    if request.content_fingerprint != action.content_fingerprint:
        return "The decision was about other content."
    if closing.verdict == "not_answered":
        return "No person answered this Action."
    if action.amended and request.fingerprint != action.fingerprint:
        return "A reviewer has amended the subject. Do what it says now, and claim with its `fingerprint`."
    if action.withdrawal:
        return approvals.describe(action.withdrawal)
    answer = closing.response
    if answer is None or closing.verdict == "rejected":
        return "The answer is not an approval."
    # Among several ways to go on, a worker says which one it is about to take.
    if answer.type == "single_choice" and (request.option_id or closing.verdict != "approved"):
        return None if answer.value == request.option_id else "People chose another option."
    return None


def _holds(worker_id: str | None, lease: ExecutionLease) -> bool:
    return worker_id is not None and digest(worker_id) == lease.worker_hash


def _already_claimed(action: ActionRecord) -> Refusal:
    if action.outcome:
        message = f"This approval is spent; its outcome was {action.outcome.status}."
        return Refusal(Code.ALREADY_CLAIMED, message, state="finished", outcome_status=action.outcome.status)
    message = "Another worker holds this execution; only its `worker_id` can renew it or report its outcome."
    if action.phase == "outcome_unknown":
        message = "Its worker went silent. A person must record the outcome, on its page or with their token."
    if action.lease and action.lease.worker_hash == _NO_WORKER:
        message = (
            "The server was restored from a backup, and this approval may have been spent after that was "
            "made. A person must check, and record its outcome."
        )
    return Refusal(Code.ALREADY_CLAIMED, message, state=action.execution_state)
