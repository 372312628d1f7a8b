"""The ways in which an open Action closes: a person's decision or vote, its Source's word, its deadline."""

from msgspec.structs import replace

from askonce.protocol.approval import is_rejection
from askonce.protocol.canonical import action_fingerprint
from askonce.protocol.errors import Code, Refusal, invalid
from askonce.protocol.fields import from_ms
from askonce.protocol.interactions import Response
from askonce.protocol.requests import Cancel, Decide, Resolve
from askonce.protocol.responses import Actor, EventType, Vote
from askonce.protocol.sources import SourcePolicy
from askonce.server.core.callers import SYSTEM, Caller, PersonCaller, SourceCaller
from askonce.server.features.actions.rules.answers import answer_to
from askonce.server.features.actions.rules.asking import asker_may_not
from askonce.server.features.actions.rules.reviewers import (
    VOTED,
    Directory,
    approvals_needed,
    can_be_voted_on,
    eligible_people,
    obstacle,
)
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

_TEST_REVIEWER = "test_reviewer_"


def decide(
    action: ActionRecord,
    request: Decide,
    caller: Caller,
    policy: SourcePolicy,
    people: Directory,
    now_ms: int,
) -> list[Change]:
    """A person answers the version that they read. A test key plays the next reviewer."""
    require_open(action, "action.resolved")
    if not (request.allow_repeats and _only_repeats_followed(action, request)):
        require_unchanged(action, version=request.action_version, fingerprint=request.fingerprint)
    content = action.content
    answer = answer_to(content.interaction, request.option_id, request.response)
    if content.interaction and answer is None:
        raise invalid("response", "is required; send it, or `option_id` for a single choice.")
    rejects = is_rejection(content.interaction, content.approval_policy, answer)

    if isinstance(caller, PersonCaller):
        if reason := obstacle(caller.person, action, policy, approving=not rejects):
            raise Refusal(Code.FORBIDDEN, reason)
        actor = caller.actor
    else:
        number = len(action.voting.votes) + 1 if action.voting else 1
        actor = Actor("user", f"{_TEST_REVIEWER}{number}", f"Test reviewer {number}")

    closing = Closing(now_ms, actor, answer, request.reason or None, request.action_version)
    if action.voting or approvals_needed(action, policy) > 1:
        return _vote(action, closing, rejects, policy, people)
    return [_close(action, "action.resolved", closing)]


def _only_repeats_followed(action: ActionRecord, request: Decide) -> bool:
    read = request.action_version
    return action.unchanged_since_version <= read <= action.version and (
        request.fingerprint == action_fingerprint(action.id, read, action.content_fingerprint)
    )


def _vote(
    action: ActionRecord, closing: Closing, rejects: bool, policy: SourcePolicy, people: Directory
) -> list[Change]:
    required = approvals_needed(action, policy)
    if not (rejects or can_be_voted_on(action.content)):
        raise Refusal(
            Code.FORBIDDEN,
            f"This Source now needs {required} approvals, and this question cannot be voted on. "
            "Its Source must ask again, with a yes-or-no question.",
        )
    eligible = {person.id for person in eligible_people(action, policy, people())}
    # The approval of someone who has since lost the right to give it no longer counts.
    votes = [
        vote
        for vote in (action.voting.votes if action.voting else ())
        if vote.reviewer_user_id in eligible or vote.reviewer_user_id.startswith(_TEST_REVIEWER)
    ]
    if any(vote.reviewer_user_id == closing.by.id for vote in votes):
        raise Refusal(Code.ALREADY_VOTED, VOTED.reason)
    vote = Vote(
        id=action.part_id("avt", action.event_count + 1),
        reviewer_user_id=closing.by.id or "",
        reviewer_email=closing.by.name,
        outcome="reject" if rejects else "approve",
        option_id=chosen_option(closing.response),
        response=closing.response,
        reason=closing.reason,
        action_version=closing.reviewed_version or action.version,
        created_at=from_ms(closing.at_ms),
    )
    voting = Voting(required, len(eligible), (*votes, vote))
    data = {"outcome": vote.outcome, **_what_was_said(action, closing)}
    voted = step(action, "action.approval_recorded", closing.by, closing.at_ms, data, voting=voting)
    if rejects or len(voting.votes) >= required:
        return [voted, _close(voted.after, "action.resolved", closing)]
    return [voted]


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
    return _close(action, "action.resolved", Closing(now_ms, caller.actor, answer, request.reason or None))


def cancel(action: ActionRecord, request: Cancel, caller: SourceCaller, now_ms: int) -> list[Change]:
    require_unchanged(action, content_fingerprint=request.content_fingerprint)
    if action.status == "cancelled":
        return []  # Some clients retry a cancel without a key.
    require_open(action, "action.cancelled")
    return [_close(action, "action.cancelled", Closing(now_ms, caller.actor, reason=request.reason or None))]


def expire(action: ActionRecord, policy: SourcePolicy, now_ms: int) -> Change:
    """A fallback other than "no" needs the Source's leave to answer itself, now as when it was set."""
    content = action.content
    if fallback := content.on_expire:
        answer = answer_to(content.interaction, None, fallback.response)
        has_leave = action.environment == "test" or policy.allow_self_resolve
        if has_leave or is_rejection(content.interaction, content.approval_policy, answer):
            return _close(action, "action.resolved", Closing(now_ms, SYSTEM, answer, fallback.reason or None))
    return _close(action, "action.expired", Closing(now_ms, SYSTEM))


def with_receipt(change: Change, receipt: str) -> Change:
    closing = change.after.closing and replace(change.after.closing, receipt=receipt)
    return replace(change, after=replace(change.after, closing=closing))


def chosen_option(answer: Response | None) -> str | None:
    return answer.value if answer and answer.type == "single_choice" else None


def _close(action: ActionRecord, kind: EventType, closing: Closing) -> Change:
    data = _what_was_said(action, closing)
    status = TRANSITIONS[action.phase][kind]
    return step(action, kind, closing.by, closing.at_ms, data, status=status, closing=closing)


def _what_was_said(action: ActionRecord, closing: Closing) -> dict[str, object]:
    return {
        "response": closing.response,
        "reason": closing.reason,
        "reviewed_version": closing.reviewed_version,
        "content_fingerprint": action.content_fingerprint,
    }
