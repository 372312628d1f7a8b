"""Which changes people are told of, who is told, and when they are reminded."""

from msgspec import Struct
from msgspec.structs import replace

from askonce.protocol.fields import from_ms, to_ms
from askonce.protocol.notifications import NoticeKind
from askonce.protocol.sources import SourcePolicy
from askonce.server.core.callers import Person
from askonce.server.features.actions.rules.approvals import may_oversee
from askonce.server.features.actions.rules.reviewers import (
    SNOOZED,
    free_seat,
    may_see,
    named_people,
    obstacle,
)
from askonce.server.features.actions.rules.state import ActionRecord, Change

_DAY_MS = 24 * 3600 * 1000
_LONGEST_WARNING_MS = 3600 * 1000
# With less time than this, the reminder would follow on the heels of the question.
_SHORTEST_REMINDED_MS = 60_000
_HELD_UNTIL = "notify_after"
#: The notices about a worker's run, by their events. All others are about an open question.
ABOUT_OUTCOMES: dict[str, NoticeKind] = {
    "action.outcome_unknown": "outcome_unknown",
    "action.outcome_disputed": "outcome_disputed",
}
_PASSED: dict[str, NoticeKind] = {"reassignment": "reassigned", "rules": "new"}
ABOUT_TALK: tuple[NoticeKind, ...] = ("commented", "replied", "control_failed")


class Audience(Struct, frozen=True):
    """Who reads a destination: one person, or whoever follows a Source (or all Sources)."""

    destination_id: str
    source_id: str | None
    person: Person | None


def notice_of(change: Change) -> NoticeKind | None:
    """Identical repeats, edits of metadata, votes and all about a test or what rules decide, are no news."""
    action, before = change.after, change.before
    if action.environment != "live" or (action.routing and action.routing.ruling.then != "ask"):
        return None
    if before is None:
        return "new"
    if action.unchanged_since_version != before.unchanged_since_version:
        return "changed"
    return ABOUT_OUTCOMES.get(change.event.type) if change.event else None


def addressed_notice(change: Change, now_ms: int) -> tuple[NoticeKind, set[str | None]] | None:
    """News for certain people only, by their ids. `None` among them stands for the shared destinations."""
    action, before, event = change.after, change.before, change.event
    if before is None or action.environment != "live":
        return None
    if event is None:
        woken = {one for one, until_ms in before.snoozes.items() if until_ms <= now_ms}
        return ("reminder", {*woken}) if woken else None
    if event.type == "action.control_finished" and event.data["status"] != "succeeded":
        return "control_failed", {event.data["user_id"]}
    if event.type not in ("action.commented", "action.replied"):
        return None
    voters = [vote.reviewer_user_id for vote in action.voting.votes] if action.voting else []
    involved: set[str | None] = {*action.conversation.people, *named_people(action), *voters}
    if event.type == "action.replied":  # The decision was waiting for it.
        return "replied", involved | {None}
    return "commented", involved - {event.actor.id}


def passing_notice(change: Change) -> NoticeKind | None:
    """The same question has come to other people."""
    if not (change.event and change.after.environment == "live"):
        return None
    if change.event.type == "action.escalated":
        return "escalated"
    return _PASSED.get(change.event.data.get("via", "")) if change.event.type == "action.updated" else None


def is_newly_asked(kind: NoticeKind, change: Change, policy: SourcePolicy, audience: Audience) -> bool:
    """Those who had it already are not told again, unless it was everyone's and is now theirs."""
    assert change.before
    assert change.event
    if (person := audience.person) is None:
        return kind == "escalated"
    is_singled_out = kind == "reassigned" and not named_people(change.before)
    had_it = not (is_singled_out or obstacle(person, change.before, policy))
    return not had_it and person.id != change.event.actor.id


def why_not_tell(
    kind: NoticeKind, action: ActionRecord, policy: SourcePolicy, audience: Audience
) -> str | None:
    """Asked when a notice is queued and again when it is sent, since any of this can change between."""
    is_about_outcome = kind in ABOUT_OUTCOMES.values()
    is_about_talk = kind in ABOUT_TALK
    if kind == "outcome_unknown" and action.execution_state != "outcome_unknown":
        return "The worker has been heard from, or the outcome is recorded."
    if not (is_about_outcome or kind in ("commented", "control_failed")) and action.verdict != "pending":
        return (
            f"The Action was already {action.status if action.verdict == 'not_answered' else action.verdict}."
        )
    if (person := audience.person) is None:
        if audience.source_id not in (None, action.source_id):
            return "The Action is another Source's."
        # Nothing says who reads a shared channel.
        if policy.is_private and audience.source_id is None:
            return "The Source is private, and this destination follows all Sources."
        return "The Action is restricted." if action.content.visibility == "restricted" else None
    if not (person.is_active and not person.is_disowned and may_see(person, action, policy)):
        return "This person may not see the Action."
    if SNOOZED.stops(person, action):
        return "This person has snoozed the Action."
    if is_about_talk:
        return None
    if is_about_outcome:
        return None if may_oversee(person, action, policy) else "This person may not record the outcome."
    if free_seat(person, action, policy):
        return None
    if obstacle(person, action, policy):
        return "This person may not decide the Action."
    return "This person has voted."


def remind_at_ms(expires_at_ms: int | None, told_at_ms: int) -> int | None:
    """After a day, or with a quarter of the time (an hour at most) left, whichever comes first."""
    if expires_at_ms is None:
        return told_at_ms + _DAY_MS
    if (span_ms := expires_at_ms - told_at_ms) < _SHORTEST_REMINDED_MS:
        return None
    return min(told_at_ms + _DAY_MS, expires_at_ms - min(span_ms // 4, _LONGEST_WARNING_MS))


def hold_back(change: Change, until_ms: int) -> Change:
    """Tell people of this change only later, if it is still news then. Its event records that."""
    event = change.event and replace(change.event, data=change.event.data | {_HELD_UNTIL: from_ms(until_ms)})
    return replace(change, event=event)


def tell_at_ms(change: Change) -> int:
    held_until = change.event and change.event.data.get(_HELD_UNTIL)
    return to_ms(held_until) if held_until else change.after.updated_at_ms
