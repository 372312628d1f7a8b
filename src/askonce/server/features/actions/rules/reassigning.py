"""Passing an open Action to other people, within its Source's policy or its rule.

What was asked does not change, and neither does the version: waiters, gates and open forms all stay good.
"""

from msgspec.structs import replace

from askonce.protocol.errors import Code, Refusal, invalid
from askonce.protocol.requests import Reassign
from askonce.protocol.sources import SourcePolicy
from askonce.server.core.callers import GROUP, Caller, Person, PersonCaller
from askonce.server.features.actions.rules.present import Present
from askonce.server.features.actions.rules.reviewers import (
    eligible_people,
    find_people,
    named_people,
    obstacle,
    require_able,
)
from askonce.server.features.actions.rules.state import ActionRecord, Change, require_open, step
from askonce.server.features.actions.rules.voting import (
    approvals_needed,
    present_voting,
    require_within_circle,
)


def may_reassign(person: Person, action: ActionRecord, policy: SourcePolicy) -> bool:
    """Not a requester, who would be choosing their own approver."""
    return person.is_admin or obstacle(person, action, policy) is None


def reassign(action: ActionRecord, request: Reassign, caller: Caller, present: Present) -> list[Change]:
    require_open(action, "action.updated")
    policy, people = present.source(action.source_id).policy, present.people()
    if isinstance(caller, PersonCaller) and not may_reassign(caller.person, action, policy):
        raise Refusal(
            Code.FORBIDDEN, "Only someone who may approve this Action, or an admin, may reassign it."
        )

    chosen, voting = find_people(request.to, "to", present.people), present_voting(action, present)
    # Whoever has voted stays on, so that their vote goes on counting.
    votes = voting.votes if voting else ()
    voters = [one.stand_in_for.id if one.stand_in_for else one.reviewer_user_id for one in votes]
    kept = find_people([person.id for person in people if person.id in voters], "to", present.people)
    after = replace(action, reassigned_to=tuple(dict.fromkeys([*chosen, *kept])))
    eligible = eligible_people(after, policy, people)
    for one in chosen:
        able = require_able(one.user_id, "to", people)
        require_within_circle(one.user_id, "to", after, policy, able)
        if not any(person in eligible for person in able):
            who = f"everyone in {one.email} who may decide" if one.email.startswith(GROUP) else one.email
            raise invalid("to", f"{who} asked for this, and so cannot approve it.")
    # Where all must approve, fewer people would be fewer approvals.
    would_need = approvals_needed(after, policy, eligible)
    needed = max(would_need, voting.required if voting else 1)
    if len(eligible) < needed:
        raise invalid(
            "to", f"{needed} must approve this, and only {len(eligible)} of these could; name more."
        )
    if would_need < needed:
        raise invalid("to", f"{needed} must approve this; name as many, besides those it was escalated to.")

    if named_people(after) == named_people(action):
        return []
    data = {
        "via": "reassignment",
        "changed": [],
        "to": [one.email for one in chosen],
        "reason": request.reason or None,
    }
    changed = {
        "reassigned_to": after.reassigned_to,
        "voting": present_voting(replace(after, voting=voting), present),
    }
    return [step(action, "action.updated", caller.actor, present.now_ms, data, **changed)]
