"""How many must approve, and which approvals still count."""

from collections.abc import Sequence

from askonce.protocol.approval import APPROVE, REJECT, approving_option, rejection
from askonce.protocol.content import ApprovalPolicy, Content
from askonce.protocol.errors import invalid
from askonce.protocol.interactions import Boolean, SingleChoice
from askonce.protocol.responses import Actor
from askonce.protocol.sources import SourcePolicy
from askonce.server.core.callers import GROUP, Person
from askonce.server.features.actions.rules.present import Present
from askonce.server.features.actions.rules.reviewers import (
    FROM_APPROVING,
    UNLISTED,
    UNRULED,
    Directory,
    eligible_people,
    is_escalated,
    lists_of,
    named_people,
)
from askonce.server.features.actions.rules.signing import lacks_passkey, lost_its_passkey
from askonce.server.features.actions.rules.state import ActionRecord, Voting

#: Begins the ids of the reviewers whom a test key plays.
TEST_REVIEWER = "test_reviewer_"


def approvals_needed(
    action: ActionRecord, policy: SourcePolicy, eligible: Sequence[Person] | None = None
) -> int:
    """Under the present policy. Where all must approve, that is the `eligible`, or else all who last had to.

    A notice approves nothing, so one person can always mark it done.
    """
    if action.content.interaction is None:
        return 1
    asked = action.content.approval_policy
    if not (asked and asked.mode == "all"):
        asked_for = (asked and asked.required_approvals) or 1
    elif eligible is None:
        asked_for = action.voting.required if action.voting else 1
    else:
        # Someone who is named keeps their place after they have left, but a group is whoever is in it.
        in_person = {name for name in named_people(action) if not name.startswith(GROUP)}
        asked_for = len(in_person | {one.id for one in eligible if not is_escalated(one, action)})
    return max(asked_for, (action.routing and action.routing.approvals) or policy.required_approvals)


def still_counts(
    approver_id: str, action: ActionRecord, present: Present, stand_in_for: Actor | None = None
) -> bool:
    """The approval of someone who has since lost the right to give it does not.

    A stand-in's outlasts their span, since it was given within it, but not the right of the seat's owner.
    """
    if approver_id.startswith(TEST_REVIEWER):
        return True
    policy, lists = present.source(action.source_id).policy, lists_of(action)
    person = present.person(approver_id)
    owner = present.person(stand_in_for.id or "") if stand_in_for else person
    if not (person and owner) or person.is_disowned or owner.is_disowned:
        return False
    return FROM_APPROVING.let_sit(person, owner, lists, policy)


def present_voting(action: ActionRecord, present: Present) -> Voting | None:
    """The count as people and policy now have it; or, for a closed Action, as it ended."""
    if action.closing:
        return action.voting
    policy = present.source(action.source_id).policy
    if action.voting is None and approvals_needed(action, policy) == 1:
        return None
    eligible = eligible_people(action, policy, present.people())
    cast = action.voting or Voting(0, 0)
    votes = tuple(
        one
        for one in cast.votes
        if still_counts(one.reviewer_user_id, action, present, one.stand_in_for)
        and not lacks_passkey(action, policy, one.how)
        and not lost_its_passkey(one.reviewer_user_id, one.how, present)
    )
    signatures = tuple(
        one for one in cast.signatures if any(vote.reviewer_user_id == one.user_id for vote in votes)
    )
    return Voting(approvals_needed(action, policy, eligible), len(eligible), votes, signatures)


def plan_voting(action: ActionRecord, policy: SourcePolicy, people: Directory) -> Voting | None:
    """A fresh count for new content, or `None` where the first answer decides."""
    asked, named = action.content.approval_policy, named_people(action)
    if action.content.visibility == "restricted" and not named:
        raise invalid("visibility", "a restricted Action needs reviewers or an assignee.")
    if not (asked or named or approvals_needed(action, policy) > 1):
        return None
    for name in sorted(named):
        field = "assignee_email" if name == action.content.assignee_user_id else "reviewer_emails"
        require_within_circle(name, field, action, policy, people())

    eligible = eligible_people(action, policy, people())
    if asked and asked.mode == "all" and not (named or policy.reviewer_user_ids or lists_of(action)["ruled"]):
        raise invalid("approval_policy", "the mode all needs named reviewers.")
    required = approvals_needed(action, policy, eligible)
    is_vote = asked is not None or required > 1
    if is_vote and not can_be_voted_on(action.content):
        raise invalid(
            "approval_policy" if asked else "options",
            f"{required} must approve this, so ask a boolean question or give two options: `{APPROVE}` and "
            f"`{REJECT}`, or the ones named by `approval_option_id` and `rejection_option_id`.",
        )
    if len(eligible) < required:
        left_out = "deactivated people" + " and those in `requested_by`" * bool(action.content.requested_by)
        raise invalid(
            "approval_policy" if asked else "reviewer_emails" if named else "required_approvals",
            f"{required} must approve, but only {len(eligible)} may; {left_out} do not count."
            + " An admin can give this Source more reviewers." * (not named),
        )
    return Voting(required, len(eligible)) if is_vote else None


def require_within_circle(
    name: str, field: str, action: ActionRecord, policy: SourcePolicy, people: Sequence[Person]
) -> None:
    """A group may reach beyond the policy or the rule. Only its members within then decide."""
    if not (found := [person for person in people if name == person.id or name in person.groups]):
        return
    shown, lists = name if name.startswith(GROUP) else found[0].email, lists_of(action)
    if all(UNLISTED.stops_on(person, lists, policy) for person in found):
        raise invalid(field, f"{shown} is not one of this Source's reviewers.")
    if action.routing and all(UNRULED.stops_on(person, lists, policy) for person in found):
        rule, emails = action.routing.ruling.rule, {person.id: person.email for person in people}
        who = ", ".join(emails.get(one, one) for one in dict.fromkeys(lists["ruled"]) if one)
        raise invalid(field, f'the rule "{rule}" sends this to other people than {shown}: {who}.')


def can_be_voted_on(content: Content) -> bool:
    question, asked = content.interaction, content.approval_policy or ApprovalPolicy("any")
    mapped = [option for option in (asked.approval_option_id, asked.rejection_option_id) if option]
    if not isinstance(question, SingleChoice):
        return isinstance(question, Boolean) and not mapped
    ids = {option.id for option in question.options}
    # One "no" closes a vote, and a deadline may give it. Calling `approve` the "no" would bypass both rules.
    is_honest = asked.rejection_option_id != APPROVE and ids.issuperset(mapped)
    return len(ids) == 2 and is_honest and bool(approving_option(content) and rejection(content))
