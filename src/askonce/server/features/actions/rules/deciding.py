"""The ways in which an open Action closes: a person's decision or vote, its Source's word, its deadline."""

from msgspec.structs import replace

from askonce.protocol.approval import approval, rejection, verdict_of
from askonce.protocol.canonical import action_fingerprint
from askonce.protocol.content import ResolveOnExpiry
from askonce.protocol.errors import Code, Refusal, invalid
from askonce.protocol.fields import JsonObject, from_ms
from askonce.protocol.interactions import Response
from askonce.protocol.requests import Cancel, Decide, Resolve
from askonce.protocol.responses import Actor, EventType, How, Vote
from askonce.protocol.signatures import Statement, response_fingerprint, subject_fingerprint
from askonce.protocol.sources import SourcePolicy
from askonce.server.core.callers import SYSTEM, Caller, Person, PersonCaller, SourceCaller
from askonce.server.features.actions.rules.amending import changed_fields
from askonce.server.features.actions.rules.answers import answer_to, require_substance
from askonce.server.features.actions.rules.asking import asker_may_not
from askonce.server.features.actions.rules.present import Present
from askonce.server.features.actions.rules.reviewers import (
    free_seat,
    is_escalated,
    obstacle,
    why_voted,
)
from askonce.server.features.actions.rules.rulings import may_give_grant, may_grant
from askonce.server.features.actions.rules.signing import Signed, lacks_passkey, require_signed
from askonce.server.features.actions.rules.state import (
    ActionRecord,
    Change,
    Closing,
    Voting,
    require_open,
    require_unchanged,
    step,
)
from askonce.server.features.actions.rules.transitions import TRANSITIONS
from askonce.server.features.actions.rules.voting import TEST_REVIEWER, can_be_voted_on, present_voting

_BY_TEST_KEY, _BY_SOURCE, _BY_SERVER = How("test_key"), How("source"), How("server")
_BY_RULE, _BY_GRANT, _BY_EXPIRY = How("rule"), How("grant"), How("expiry")


def decide(
    action: ActionRecord, request: Decide, caller: Caller, present: Present, signed: Signed | None = None
) -> list[Change]:
    closing = what_is_said(action, request, caller, present, signed)
    voting = present_voting(action, present)
    if isinstance(caller, PersonCaller):
        closing = _seated(replace(action, voting=voting), closing, caller.person, present)
    return _vote(action, closing, voting) if voting else [_close(action, "action.resolved", closing)]


def _seated(action: ActionRecord, closing: Closing, person: Person, present: Present) -> Closing:
    policy = present.source(action.source_id).policy
    if (owner := free_seat(person, action, policy, approving=closing.verdict != "rejected")) is None:
        raise Refusal(Code.ALREADY_VOTED, why_voted(person, action))
    if closing.grant_until_ms and not may_give_grant(person, action, present):
        raise invalid(
            "grant_seconds", "is for the rule's own reviewers, not for a stand-in or after an escalation."
        )
    stand_in_for = None if owner is person else owner.actor
    return replace(closing, stand_in_for=stand_in_for, is_escalated=is_escalated(owner, action))


def statement_of(action: ActionRecord, request: Decide) -> Statement:
    """What a person signs in order to give this answer."""
    answer, amended = _answer_to_what_was_read(action, request), changed_fields(action, request.amend)
    return Statement(
        action_id=action.id,
        source_id=action.source_id,
        environment=action.environment,
        action_version=request.action_version,
        content_fingerprint=action.content_fingerprint,
        verdict=verdict_of(action.content, answer),
        response=response_fingerprint(answer),
        amended_subject=subject_fingerprint((action.content.subject or {}) | amended) if amended else None,
    )


def what_is_said(
    action: ActionRecord, request: Decide, caller: Caller, present: Present, signed: Signed | None = None
) -> Closing:
    """A test key plays the next reviewer."""
    answer = _answer_to_what_was_read(action, request)
    verdict = verdict_of(action.content, answer)
    policy = present.source(action.source_id).policy
    if isinstance(caller, PersonCaller):
        if reason := obstacle(caller.person, action, policy, approving=verdict != "rejected"):
            raise Refusal(Code.FORBIDDEN, reason)
        actor, how = caller.actor, caller.how
    else:
        number = len(action.voting.votes) + 1 if action.voting else 1
        actor, how = Actor("user", f"{TEST_REVIEWER}{number}", f"Test reviewer {number}"), _BY_TEST_KEY
    if signed and how:
        how = replace(
            how, passkey=signed.passkey, passkey_id=signed.passkey_id, passkey_age_seconds=signed.age_seconds
        )
    require_signed(action, policy, how, verdict)

    if (request.amend or request.grant_seconds) and verdict != "approved":
        raise invalid("amend" if request.amend else "grant_seconds", "goes only with an approval.")
    if request.grant_seconds and (request.amend or action.amended):
        raise invalid("grant_seconds", "cannot go with a change to the request; choose one or the other.")
    if request.grant_seconds and not may_grant(action, present):
        raise invalid("grant_seconds", "needs a rule with `grants = true`, and a `decision_class`.")
    until_ms = request.grant_seconds and present.now_ms + request.grant_seconds * 1000
    return Closing(
        present.now_ms,
        actor,
        answer,
        request.reason or None,
        request.action_version,
        verdict=verdict,
        grant_until_ms=until_ms,
        how=how,
        signature=signed.signature if signed else None,
    )


def _answer_to_what_was_read(action: ActionRecord, request: Decide) -> Response | None:
    require_open(action, "action.resolved")
    if not (request.allow_repeats and _only_repeats_followed(action, request)):
        require_unchanged(action, version=request.action_version, fingerprint=request.fingerprint)
    content = action.content
    if request.reject:
        if request.option_id or request.response:
            raise invalid("reject", "takes the place of an answer; send one or the other.")
        # Elsewhere, a client that knows no verdict would take a closed question for an answered one.
        if not (rejection(content) or (content.gate and content.interaction)):
            raise invalid("reject", "this question gates no work and has no way to say no; answer it.")
        return rejection(content)
    answer = answer_to(content.interaction, request.option_id, request.response)
    if content.interaction and answer is None:
        raise invalid("response", "is required; send it, or `option_id` for a single choice.")
    if answer and content.interaction:
        require_substance(content.interaction, answer.value, "response.value")
    return answer


def _only_repeats_followed(action: ActionRecord, request: Decide) -> bool:
    read = request.action_version
    return action.unchanged_since_version <= read <= action.version and (
        request.fingerprint == action_fingerprint(action.id, read, action.content_fingerprint)
    )


def _vote(action: ActionRecord, closing: Closing, voting: Voting) -> list[Change]:
    rejects = closing.verdict == "rejected"
    if not (rejects or can_be_voted_on(action.content)):
        raise Refusal(
            Code.FORBIDDEN,
            f"This Source now needs {voting.required} approvals, and this question cannot be voted on. "
            "Its Source must ask again, with a yes-or-no question.",
        )
    vote = Vote(
        id=action.child_id("avt", action.event_count + 1),
        reviewer_user_id=closing.by.id or "",
        reviewer_email=closing.by.name,
        outcome="reject" if rejects else "approve",
        option_id=chosen_option(closing.response),
        response=closing.response,
        reason=closing.reason,
        action_version=closing.reviewed_version or action.version,
        created_at=from_ms(closing.at_ms),
        is_escalated=closing.is_escalated,
        stand_in_for=closing.stand_in_for,
        how=closing.how,
    )
    signatures = (*voting.signatures, closing.signature) if closing.signature else voting.signatures
    voting = replace(voting, votes=(*voting.votes, vote), signatures=signatures)
    data = {"outcome": vote.outcome, **_event_data(action, closing)}
    voted = step(action, "action.approval_recorded", closing.by, closing.at_ms, data, voting=voting)
    if rejects or len(voting.votes) >= voting.required:
        return [voted, _close(voted.after, "action.resolved", closing)]
    return [voted]


def recount(action: ActionRecord, present: Present) -> list[Change]:
    """Once fewer approvals are needed, those already given may be enough.

    A vote that no longer counts is dropped, which frees its voter and its seat in lists as in decisions.
    """
    if action.closing or not action.voting or not (voting := present_voting(action, present)):
        return []
    if len(voting.votes) < voting.required:
        is_same = len(voting.votes) == len(action.voting.votes)
        return [] if is_same else [Change(action, replace(action, voting=voting), event=None)]
    last = voting.votes[-1]
    by = Actor("user", last.reviewer_user_id, last.reviewer_email)
    closing = Closing(present.now_ms, by, last.response, last.reason, last.action_version, verdict="approved")
    closing = replace(closing, stand_in_for=last.stand_in_for, is_escalated=last.is_escalated, how=last.how)
    return [_close(action, "action.resolved", closing, voting=voting)]


def carry_out(action: ActionRecord, now_ms: int) -> list[Change]:
    """Close an open Action that its rules approve or reject."""
    routing = action.routing
    if action.closing or routing is None or routing.ruling.then == "ask":
        return []
    ruling, giver = routing.ruling, routing.granted_by
    by = Actor("system", name=f"a grant of {giver.name}" if giver else f'the rule "{ruling.rule}"')
    reason, how = routing.reason or None, _BY_GRANT if giver else _BY_RULE
    if ruling.then == "approve":
        closing = Closing(now_ms, by, approval(action.content), reason, verdict="approved", how=how)
    else:
        closing = Closing(now_ms, by, rejection(action.content), reason, verdict="rejected", how=how)
    return [_close(action, "action.resolved", closing, {"ruling": ruling}, voting=None)]


def resolve(action: ActionRecord, request: Resolve, caller: SourceCaller, now_ms: int) -> Change:
    """The Source closes its own Action. It needs leave to give an answer."""
    answers = bool(request.option_id or request.response)
    if (answers or request.approval_override) and not caller.may_answer_itself:
        raise asker_may_not("answer its own question")
    require_open(action, "action.resolved")
    require_unchanged(
        action,
        version=request.action_version,
        fingerprint=request.fingerprint,
        content_fingerprint=request.content_fingerprint,
    )
    if answers and (asked := action.content.approval_policy):
        if not asked.allow_source_override:
            raise Refusal(
                Code.FORBIDDEN, "This Action's `approval_policy` does not allow a Source's override."
            )
        if not (request.approval_override and request.reason.strip()):
            raise invalid("approval_override", "overriding a vote needs this to be true, and a `reason`.")
    answer = answer_to(action.content.interaction, request.option_id, request.response)
    how = _BY_SOURCE if caller.actor.type == "source" else _BY_SERVER
    if answer:
        require_signed(action, caller.source.policy, how, verdict_of(action.content, answer))
    closing = Closing(now_ms, caller.actor, answer, request.reason or None, how=how)
    return _close(action, "action.resolved", closing)


def cancel(action: ActionRecord, request: Cancel, caller: Caller, now_ms: int) -> list[Change]:
    require_unchanged(action, content_fingerprint=request.content_fingerprint)
    if action.status == "cancelled":
        return []  # Some clients retry a cancel without a key.
    if request.abandon and (action.closing or (action.voting and action.voting.votes)):
        return []  # What people have said is kept for the next run.
    require_open(action, "action.cancelled")
    closing = Closing(now_ms, caller.actor, reason=request.reason or None, is_abandoned=request.abandon)
    return [_close(action, "action.cancelled", closing)]


def expire(action: ActionRecord, policy: SourcePolicy, now_ms: int) -> Change:
    if not (fallback := fallback_of(action, policy)):
        return _close(action, "action.expired", Closing(now_ms, SYSTEM))
    answer = answer_to(action.content.interaction, None, fallback.response)
    closing = Closing(now_ms, SYSTEM, answer, fallback.reason or None, how=_BY_EXPIRY)
    return _close(action, "action.resolved", closing)


def fallback_of(action: ActionRecord, policy: SourcePolicy) -> ResolveOnExpiry | None:
    """One other than "no" needs the Source's leave to answer itself, now as when it was set."""
    if not (fallback := action.content.on_expire):
        return None
    verdict = verdict_of(action.content, fallback.response)
    has_leave = verdict == "rejected" or action.environment == "test" or policy.allow_self_resolve
    return fallback if has_leave and not lacks_passkey(action, policy, _BY_EXPIRY, verdict) else None


def with_receipt(change: Change, receipt: str) -> Change:
    closing = change.after.closing and replace(change.after.closing, receipt=receipt)
    return replace(change, after=replace(change.after, closing=closing))


def chosen_option(answer: Response | None) -> str | None:
    return answer.value if answer and answer.type == "single_choice" else None


def _close(
    action: ActionRecord, kind: EventType, closing: Closing, more: JsonObject | None = None, **also: object
) -> Change:
    data = _event_data(action, closing) | (more or {})
    status = TRANSITIONS[action.phase][kind]
    return step(action, kind, closing.by, closing.at_ms, data, status=status, closing=closing, **also)


def _event_data(action: ActionRecord, closing: Closing) -> dict[str, object]:
    known = {
        "stand_in_for": closing.stand_in_for,
        "is_escalated": closing.is_escalated,
        "how": closing.how,
        "signature": closing.signature,
    }
    return {
        **{name: value for name, value in known.items() if value},
        "verdict": closing.verdict,
        "response": closing.response,
        "reason": closing.reason,
        "reviewed_version": closing.reviewed_version,
        "content_fingerprint": action.content_fingerprint,
    }
