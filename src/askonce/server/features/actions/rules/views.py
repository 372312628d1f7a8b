"""A stored Action as callers see it, and as its receipt states it."""

from datetime import datetime
from typing import Literal

from msgspec import UNSET, Struct

from askonce.protocol.approval import approving_option
from askonce.protocol.content import ApprovalPolicy, ReturnExpired
from askonce.protocol.fields import Status, from_ms
from askonce.protocol.interactions import SingleChoice
from askonce.protocol.receipts import Receipt
from askonce.protocol.responses import Action, ApprovalProgress, Execution
from askonce.protocol.signatures import Signature
from askonce.server.core.callers import Caller, SourceCaller
from askonce.server.features.actions.rules import approvals
from askonce.server.features.actions.rules.deciding import chosen_option
from askonce.server.features.actions.rules.present import Present
from askonce.server.features.actions.rules.signing import needs_passkey
from askonce.server.features.actions.rules.state import ActionRecord, Closing, Voting
from askonce.server.features.actions.rules.voting import present_voting

_RETURN_EXPIRED = ReturnExpired()


class Gist(Struct):
    """What every version's reply about an Action has. A stored reply may lack the rest of today's fields."""

    id: str
    status: Status
    content_fingerprint: str


def review_url(public_url: str, action_id: str) -> str:
    return f"{public_url}/actions/{action_id}"


def action_view(action: ActionRecord, caller: Caller, public_url: str, present: Present) -> Action:
    content, closing, talk = action.content, action.closing, action.conversation
    resolution = closing if action.status == "resolved" else None
    source, voting = present.source(action.source_id), present_voting(action, present)
    withdrawal = approvals.withdrawal_of(action, present)
    # A callback URL may hold a secret, so people never see one.
    callback_urls = action.callback_urls if isinstance(caller, SourceCaller) else ()
    return Action(
        id=action.id,
        status=action.status,
        verdict=action.verdict,
        state=approvals.state_given(action, withdrawal),
        source_id=action.source_id,
        source_name=source.name,
        environment=action.environment,
        action_version=action.version,
        fingerprint=action.fingerprint,
        content_fingerprint=action.content_fingerprint,
        content_version=action.content_version,
        occurrence_count=action.occurrence_count,
        title=content.title,
        description=content.description,
        priority=content.priority,
        options=content.interaction.options if isinstance(content.interaction, SingleChoice) else [],
        interaction=content.interaction,
        subject=action.subject,
        context=content.context,
        decision_class=content.decision_class,
        decision_context=content.decision_context,
        open_url=content.open_url,
        on_expire=content.on_expire or _RETURN_EXPIRED,
        visibility=content.visibility,
        assignee_user_id=content.assignee_user_id,
        approval_policy=content.approval_policy,
        requested_by=content.requested_by,
        gate=content.gate,
        reviewer_user_ids=content.reviewer_user_ids,
        approval_option_id=approving_option(content),
        valid_for=content.valid_for,
        editable=content.editable,
        require_passkey=content.require_passkey,
        needs_passkey=needs_passkey(action, source.policy),
        amendment=action.amendment,
        ruling=action.routing.ruling if action.routing else None,
        dedupe_key=action.dedupe_key,
        sequence=action.sequence,
        run_id=action.run_id,
        callback_url=callback_urls[-1] if callback_urls else None,
        metadata=action.metadata,
        reviewers=list(action.reviewers),
        reassigned_to=list(action.reassigned_to),
        approval_progress=approval_progress(action, voting),
        response=resolution.response if resolution else None,
        resolution_option_id=chosen_option(resolution.response if resolution else None),
        resolution_reason=closing.reason if closing else None,
        resolved_by_type=resolution.by.type if resolution else None,
        resolved_by=resolution.by.id if resolution else None,
        closed_by=closing.by if closing else None,
        stand_in_for=closing.stand_in_for if closing else None,
        is_escalated=bool(closing and closing.is_escalated),
        how=resolution.how if resolution else None,
        reviewed_version=resolution.reviewed_version if resolution else None,
        receipt=resolution.receipt if resolution else None,
        signatures=_signatures(closing, voting),
        valid_until=_moment(approvals.valid_until_ms(action)),
        withdrawal=withdrawal,
        execution=execution_view(action),
        outcome=action.outcome,
        disputing_outcome=action.disputing_outcome,
        created_at=from_ms(action.created_at_ms),
        updated_at=from_ms(action.updated_at_ms),
        expires_at=_moment(action.expires_at_ms),
        resolved_at=from_ms(resolution.at_ms) if resolution else None,
        closed_at=from_ms(closing.at_ms) if closing else None,
        review_url=review_url(public_url, action.id),
        controls=list(action.controls),
        control_requests=list(talk.presses),
        context_request_mode=action.context_request_mode if action.takes_questions else "unsupported",
        message_count=talk.message_count,
        pending_questions=[] if closing else list(talk.pending),
        context_request=talk.pending[0] if talk.pending else talk.last_answered,
        on_it=None if closing else talk.on_it,
        snoozed_until=None if closing else _moment(action.snoozes.get(caller.actor.id or "")),
    )


def execution_view(action: ActionRecord) -> Execution | None:
    if action.lease is None or action.execution_state is None:
        return None
    return Execution(
        action_id=action.id,
        state=action.execution_state,
        claimed_at=from_ms(action.lease.claimed_at_ms),
        lease_expires_at=from_ms(action.lease.expires_at_ms),
    )


def approval_progress(action: ActionRecord, voting: Voting | None) -> ApprovalProgress | None:
    if voting is None:
        return None
    yeses = sum(vote.outcome == "approve" for vote in voting.votes)
    rejections = len(voting.votes) - yeses
    return ApprovalProgress(
        state=_voting_state(action, rejections),
        required_approvals=voting.required,
        approval_count=yeses,
        rejection_count=rejections,
        remaining_approvals=max(voting.required - yeses, 0),
        eligible_reviewer_count=voting.eligible,
        votes=list(voting.votes),
    )


def receipt_claims(action: ActionRecord, closing: Closing) -> Receipt:
    content = action.content
    claims = Receipt(
        iss="actionbox",
        receipt_version=1,
        status="resolved",
        action_id=action.id,
        source_id=action.source_id,
        environment=action.environment,
        action_version=action.version,
        version=action.version,
        reviewed_version=closing.reviewed_version,
        fingerprint=action.fingerprint,
        content_fingerprint=action.content_fingerprint,
        subject=action.subject,
        gate=content.gate,
        option_id=chosen_option(closing.response),
        response=closing.response,
        verdict=closing.verdict,
        approved=closing.verdict == "approved",
        rejected=closing.verdict == "rejected",
        reason=closing.reason,
        resolved_at=from_ms(closing.at_ms),
        resolved_by_type=closing.by.type,
        resolved_by=closing.by.id,
        resolved_by_name=closing.by.name,
    )
    claims.stand_in_for = closing.stand_in_for or UNSET
    claims.is_escalated = closing.is_escalated or UNSET
    claims.how = closing.how or UNSET
    claims.signatures = _signatures(closing, action.voting) or UNSET
    claims.ruling = action.routing.ruling if action.routing else UNSET
    claims.amendment = action.amendment or UNSET
    if progress := approval_progress(action, action.voting):
        claims.receipt_version = 2
        claims.approval_progress = progress
        claims.approval_policy = content.approval_policy or ApprovalPolicy(
            "quorum", required_approvals=progress.required_approvals
        )
        by = closing.by.type
        claims.resolution_method = (
            "approval_policy" if by == "user" else "source" if by == "source" else "expiry"
        )
    return claims


def _signatures(closing: Closing | None, voting: Voting | None) -> list[Signature]:
    if voting:
        return list(voting.signatures)
    return [closing.signature] if closing and closing.signature else []


def _voting_state(
    action: ActionRecord, rejections: int
) -> Literal["pending", "approved", "rejected", "overridden", "expired", "cancelled"]:
    if action.closing is None:
        return "pending"
    if action.status == "cancelled":
        return "cancelled"
    match action.closing.by.type:
        case "user":
            return "rejected" if rejections else "approved"
        case "source":
            return "overridden" if action.closing.response else "cancelled"
        case "system":
            return "expired"


def _moment(ms: int | None) -> datetime | None:
    return None if ms is None else from_ms(ms)
