"""An approval's life between the decision and the claim: how long it is good, and how it is withdrawn.

That it has lapsed is worked out whenever it is looked at, and recorded only when something follows from it.
Most approvals are never claimed, and would otherwise each cost a write a week later.
"""

from askonce.protocol.errors import Code, Refusal
from askonce.protocol.fields import DEFAULT_VALID_SECONDS, State, WithdrawalCause, from_ms
from askonce.protocol.requests import Revoke
from askonce.protocol.responses import Actor, Withdrawal
from askonce.protocol.sources import SourcePolicy
from askonce.server.core.callers import SYSTEM, Caller, Person, PersonCaller
from askonce.server.features.actions.rules.present import Present
from askonce.server.features.actions.rules.reviewers import obstacle
from askonce.server.features.actions.rules.signing import lacks_passkey, lost_its_passkey
from askonce.server.features.actions.rules.state import (
    ActionRecord,
    Change,
    Closing,
    Routing,
    require_unchanged,
    step,
)
from askonce.server.features.actions.rules.voting import approvals_needed, still_counts

_UNSIGNED = "It was not signed with a passkey, and now has to be."


def state_of(action: ActionRecord, present: Present) -> State:
    return state_given(action, withdrawal_of(action, present))


def state_given(action: ActionRecord, withdrawal: Withdrawal | None) -> State:
    return withdrawal.cause if withdrawal and not action.outcome else recorded_state(action)


def recorded_state(action: ActionRecord) -> State:
    """The state, but for a lapse that nobody has recorded."""
    closing = action.closing
    if closing is None:
        return "pending"
    # Some callers report an outcome on a rejection too, which does not make that work done.
    if action.outcome and (action.lease or closing.verdict in ("approved", "answered")):
        # If either the worker or a person says that it was done, it must not be done again.
        is_done = action.outcome.status == "success" or action.disputing_outcome is not None
        return "done" if is_done else "failed"
    if action.lease:
        return "outcome_unknown" if action.lease.lapsed else "running"
    if action.withdrawal:
        return action.withdrawal.cause
    return "abandoned" if closing.is_abandoned else closing.verdict


def valid_until_ms(action: ActionRecord) -> int | None:
    """An answer that is no approval, such as a region, can be read for good. Only a claim can be late."""
    return _claimable_until_ms(action) if action.content.gate or action.verdict == "approved" else None


def withdrawal_of(action: ActionRecord, present: Present) -> Withdrawal | None:
    """The one that is recorded, or that a claim would meet now."""
    return _lapse(action, present) if valid_until_ms(action) else action.withdrawal


def marked_withdrawal(action: ActionRecord, present: Present) -> Withdrawal | None:
    """For a list or an export. Outside a gate most askers act without a claim, so age alone says nothing."""
    is_telling = action.content.gate or present.now_ms < (valid_until_ms(action) or 0)
    return withdrawal_of(action, present) if is_telling else action.withdrawal


def record_lapse(action: ActionRecord, present: Present) -> list[Change]:
    """Once a worker has been told no, nothing brings the approval back."""
    return [_withdraw(action, lapse, present.now_ms)] if (lapse := _lapse(action, present)) else []


def supersede(action: ActionRecord, later_id: str, reason: str, now_ms: int) -> list[Change]:
    withdrawal = _withdrawal("superseded", SYSTEM, reason, now_ms, later_id)
    return [_withdraw(action, withdrawal, now_ms)] if action.is_unspent else []


def revoke(action: ActionRecord, request: Revoke, caller: Caller, present: Present) -> list[Change]:
    policy = present.source(action.source_id).policy
    if isinstance(caller, PersonCaller) and not may_oversee(caller.person, action, policy):
        raise Refusal(Code.FORBIDDEN, "Only this Action's reviewers, its Source or an admin may revoke it.")
    require_unchanged(action, content_fingerprint=request.content_fingerprint)
    if action.phase == "withdrawn":
        return []
    if action.lease or action.outcome:
        message = "It is too late: a worker has already acted on this approval."
        raise Refusal(Code.ALREADY_CLAIMED, message, state=action.phase)
    if not action.is_unspent:
        instead = "is still open; cancel or reject it" if action.status == "open" else "was never approved"
        raise Refusal(Code.INVALID_STATE, f"There is no approval to revoke: this Action {instead}.")
    withdrawal = _withdrawal("revoked", caller.actor, request.reason or None, present.now_ms)
    return [_withdraw(action, withdrawal, present.now_ms)]


def may_oversee(person: Person, action: ActionRecord, policy: SourcePolicy) -> bool:
    """Whether this person may revoke the approval, or say what happened when the worker did not."""
    return person.is_admin or obstacle(person, action, policy, approving=False) is None


def describe(withdrawal: Withdrawal) -> str:
    what = {
        "revoked": f"was revoked by {withdrawal.by.name}",
        "lapsed": "has lapsed",
        "superseded": f"was superseded by {withdrawal.superseded_by}",
    }
    return f"The approval {what[withdrawal.cause]}" + because(withdrawal.reason)


def because(reason: str | None) -> str:
    """Ends a sentence."""
    return f": {reason.strip().removesuffix('.')}." if reason else "."


def _claimable_until_ms(action: ActionRecord) -> int | None:
    if not (action.closing and action.is_unspent):
        return None
    return action.closing.at_ms + (action.content.valid_for or DEFAULT_VALID_SECONDS) * 1000


def _lapse(action: ActionRecord, present: Present) -> Withdrawal | None:
    if (until_ms := _claimable_until_ms(action)) is None:
        return None
    if present.now_ms >= until_ms:
        return _withdrawal("lapsed", SYSTEM, "It was not used in time.", until_ms)
    if reason := _why_it_no_longer_stands(action, present):
        return _withdrawal("lapsed", SYSTEM, reason, present.now_ms)
    return None


def _why_it_no_longer_stands(action: ActionRecord, present: Present) -> str | None:
    closing, routing = action.closing, action.routing
    assert closing
    if routing and action.is_ruled_on:
        return _why_the_ruling_is_void(action, closing, routing, present)
    if routing and routing.ruling.then == "reject":
        return f'The rule "{routing.ruling.rule}" now rejects it.'
    return _why_approvers_are_too_few(action, closing, present)


def _why_the_ruling_is_void(
    action: ActionRecord, closing: Closing, routing: Routing, present: Present
) -> str | None:
    source, giver = present.source(action.source_id), routing.granted_by
    if routing.ruling.version != source.rules_version:
        return "Its Source's rules have changed."
    if lacks_passkey(action, source.policy, closing.how):
        return _UNSIGNED
    if giver and (needed := approvals_needed(action, source.policy)) > 1:
        return f"Its Source now needs {needed} approvals."
    if giver and not still_counts(giver.id or "", action, present):
        return f"{giver.name} may no longer approve it."
    return None


def _why_approvers_are_too_few(action: ActionRecord, closing: Closing, present: Present) -> str | None:
    policy = present.source(action.source_id).policy
    if action.voting:
        votes = action.voting.votes
        approvers = [(one.reviewer_user_id, one.reviewer_email, one.stand_in_for, one.how) for one in votes]
    else:
        approvers = [(closing.by.id or "", closing.by.name, closing.stand_in_for, closing.how)]
    lost = []
    for approver_id, name, away, how in approvers:
        if not still_counts(approver_id, action, present, away):
            who = f"{name}, standing in for {away.name}," if away else name
            lost.append(f"{who} may no longer approve it.")
        elif lacks_passkey(action, policy, how):
            lost.append(_UNSIGNED)
        elif lost_its_passkey(approver_id, how, present):
            lost.append(f"The passkey with which {name} signed it has been removed.")
    needed = approvals_needed(action, policy)
    if len(approvers) - len(lost) >= needed:
        return None
    return lost[0] if lost else f"Its Source now needs {needed} approvals."


def _withdrawal(
    cause: WithdrawalCause, by: Actor, reason: str | None, at_ms: int, later_id: str | None = None
) -> Withdrawal:
    return Withdrawal(cause=cause, by=by, reason=reason, superseded_by=later_id, created_at=from_ms(at_ms))


def _withdraw(action: ActionRecord, withdrawal: Withdrawal, now_ms: int) -> Change:
    data = {"cause": withdrawal.cause, "reason": withdrawal.reason, "superseded_by": withdrawal.superseded_by}
    return step(action, "action.approval_withdrawn", withdrawal.by, now_ms, data, withdrawal=withdrawal)
