"""An approval is spent once: one worker ever holds it, and the first outcome is final."""

from msgspec.structs import replace

from askonce.idempotency.rules import digest
from askonce.protocol.approval import permits_execution
from askonce.protocol.errors import Code, Refusal
from askonce.protocol.fields import from_ms
from askonce.protocol.requests import Claim, ReportOutcome
from askonce.protocol.responses import Outcome
from askonce.protocol.sources import SourcePolicy
from askonce.server.core.callers import SYSTEM, Caller, Person, PersonCaller
from askonce.server.features.actions.rules.reviewers import obstacle
from askonce.server.features.actions.rules.state import (
    ActionRecord,
    Change,
    ExecutionLease,
    require_unchanged,
    step,
)

_REPORTED = ("status", "duration_ms", "rollback", "reason_code", "note")
_NO_WORKER = ""  # No `worker_id` has this hash.


def claim(action: ActionRecord, request: Claim, caller: Caller, now_ms: int) -> Change:
    """Give the execution to its first worker, or renew that worker's lease."""
    if why_not := _why_not_approved(action, request):
        raise Refusal(
            Code.NOT_APPROVED,
            f"Do not run: {why_not}.",
            status=action.status,
            content_fingerprint=action.content_fingerprint,
        )
    expires_at_ms = now_ms + request.lease_seconds * 1000
    if action.allows("action.execution_claimed"):
        lease = ExecutionLease(digest(request.worker_id), now_ms, expires_at_ms)
        return step(action, "action.execution_claimed", caller.actor, now_ms, {}, lease=lease)
    held = action.lease
    if action.phase == "finished" or not (held and _holds(request.worker_id, held)):
        raise _already_claimed(action)
    lease = replace(held, expires_at_ms=expires_at_ms, lapsed=False)
    if action.allows("action.execution_resumed"):
        return step(action, "action.execution_resumed", caller.actor, now_ms, {}, lease=lease)
    return Change(action, replace(action, lease=lease), event=None)


def lapse(action: ActionRecord, lease: ExecutionLease, now_ms: int) -> Change:
    """The worker went silent. It may have acted, so the work goes to people and never to another worker."""
    return step(action, "action.outcome_unknown", SYSTEM, now_ms, {}, lease=replace(lease, lapsed=True))


def doubt(action: ActionRecord, request: Claim, restored_at_ms: int, now_ms: int) -> list[Change]:
    """An approval that came from a backup unspent may have been spent after that backup was made.

    It goes to people only once a worker wants it, so a restore does not raise every old approval at once.
    """
    is_from_backup = action.closing is not None and action.closing.at_ms <= restored_at_ms
    if not is_from_backup or action.phase != "resolved" or _why_not_approved(action, request):
        return []
    lease = ExecutionLease(_NO_WORKER, now_ms, now_ms, lapsed=True)
    return [step(action, "action.outcome_unknown", SYSTEM, now_ms, {"cause": "restore"}, lease=lease)]


def report(
    action: ActionRecord, request: ReportOutcome, caller: Caller, policy: SourcePolicy, now_ms: int
) -> list[Change]:
    if not (action.outcome or action.allows("action.outcome_recorded")):
        raise Refusal(
            Code.INVALID_STATE, f"Only a resolved Action has an outcome; this one is {action.status}."
        )
    require_unchanged(action, version=request.action_version, fingerprint=request.fingerprint)
    if isinstance(caller, PersonCaller):
        if not may_settle(caller.person, action, policy):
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
    if first := action.outcome:
        if reported == {name: getattr(first, name) for name in _REPORTED}:
            return []
        raise Refusal(
            Code.OUTCOME_CONFLICT,
            f"A different outcome ({first.status}) is already recorded, and the first one is final.",
            outcome=first,
        )
    outcome = Outcome(
        id=action.part_id("out", 1),
        action_id=action.id,
        action_version=action.version,
        fingerprint=request.fingerprint,
        reported_by=caller.actor,
        created_at=from_ms(now_ms),
        **reported,
    )
    return [step(action, "action.outcome_recorded", caller.actor, now_ms, reported, outcome=outcome)]


def may_settle(person: Person, action: ActionRecord, policy: SourcePolicy) -> bool:
    """Whether this person may say what happened when the worker did not."""
    return person.is_admin or obstacle(person, action, policy, approving=False) is None


def _why_not_approved(action: ActionRecord, request: Claim) -> str | None:
    content, closing = action.content, action.closing
    if closing is None or action.status != "resolved":
        return f"this Action is {action.status}"
    if request.content_fingerprint != action.content_fingerprint:
        return "the decision was about other content"
    if closing.by.type != "user":
        return "no person answered this Action"
    if not permits_execution(
        content.interaction, content.approval_policy, closing.response, request.option_id
    ):
        return "the answer is not the approval that this worker expects"
    return None


def _holds(worker_id: str | None, lease: ExecutionLease) -> bool:
    return worker_id is not None and digest(worker_id) == lease.worker_hash


def _already_claimed(action: ActionRecord) -> Refusal:
    if action.outcome:
        message = f"This approval is spent; its outcome was {action.outcome.status}."
        return Refusal(Code.ALREADY_CLAIMED, message, state="finished", outcome_status=action.outcome.status)
    message = "Another worker holds this execution; only its `worker_id` can renew it or report its outcome."
    if action.lease and action.lease.worker_hash == _NO_WORKER:
        message = (
            "The server was restored from a backup, and this approval may have been spent after that was "
            "made. A person must check, and record its outcome."
        )
    return Refusal(Code.ALREADY_CLAIMED, message, state=action.execution_state)
