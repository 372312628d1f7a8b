"""Who may see an Action, who may decide it, and how many must approve.

The Source's policy and the request each narrow the circle, so a request can tighten but never weaken. The
policy is applied as it stands at each decision, not as it stood when the question was asked.

Each reason to stop someone is a `Bar`, which is data. `Bar.stops` applies it to one Action, and
`store.listing` to all of them in SQL, so a page and a list cannot disagree.
"""

from collections.abc import Callable, Collection, Iterable, Sequence

from msgspec import Struct

from askonce.protocol.approval import APPROVE, REJECT, rejection_option_id
from askonce.protocol.content import ApprovalPolicy, Content
from askonce.protocol.errors import Code, Refusal, invalid
from askonce.protocol.interactions import Boolean, SingleChoice
from askonce.protocol.responses import Reviewer
from askonce.protocol.sources import SourcePolicy
from askonce.server.core.callers import Caller, Person, PersonCaller, Role, SourceCaller, normal_name
from askonce.server.features.actions.rules.state import ActionRecord, Voting

#: Everyone with an account. A function, since most requests name nobody and need not load it.
Directory = Callable[[], Sequence[Person]]


def named_people(action: ActionRecord) -> set[str]:
    """The ids of the reviewers and the assignee. If there are any, nobody else decides."""
    named = {reviewer.user_id for reviewer in action.reviewers}
    return named | {assignee} if (assignee := action.content.assignee_user_id) else named


def lists_of(action: ActionRecord) -> dict[str, Collection[str]]:
    """The lists of people that an Action carries. They are also rows of `action_people`."""
    content, named = action.content, named_people(action)
    return {
        "named": named,
        # An empty list would stop nobody, so a name that nobody has stands in.
        "readers": (named or {""}) if content.visibility == "restricted" else (),
        "requesters": content.requested_by if content.interaction else (),
        "voters": [vote.reviewer_user_id for vote in action.voting.votes] if action.voting else (),
    }


def names_of(person: Person) -> tuple[str, ...]:
    """What a list may know a person by."""
    return person.id, person.email


def _is_unlisted(person: Person, policy: SourcePolicy) -> bool:
    return bool(policy.reviewer_user_ids) and person.id not in policy.reviewer_user_ids


class Bar(Struct, frozen=True):
    """It stops a person if all that it gives holds."""

    reason: str
    person: Callable[[Person], bool] | None = None
    policy: Callable[[Person, SourcePolicy], bool] | None = None
    #: The person is on this list.
    among: str | None = None
    #: This list has names, and the person is not on it.
    outside: str | None = None

    def stops(self, person: Person, action: ActionRecord, policy: SourcePolicy | None = None) -> bool:
        if self.person and not self.person(person):
            return False
        if self.policy and policy and not self.policy(person, policy):
            return False
        if self.among and set(names_of(person)).isdisjoint(lists_of(action)[self.among]):
            return False
        if self.outside:
            listed = lists_of(action)[self.outside]
            return bool(listed) and set(names_of(person)).isdisjoint(listed)
        return True


HIDDEN = Bar("This Action is restricted.", person=lambda person: not person.is_admin, outside="readers")
VOTED = Bar("You have already voted on this Action; each person votes once.", among="voters")
_FROM_DECIDING = (
    Bar("Your account is deactivated.", person=lambda person: not person.is_active),
    Bar("You are not one of this Source's reviewers.", policy=_is_unlisted),
    Bar("This Action names its reviewers, and you are not one of them.", outside="named"),
)
FROM_APPROVING = (
    *_FROM_DECIDING,
    Bar(
        "You asked for this, so someone else must approve it.",
        policy=lambda _, policy: not policy.requester_may_approve,
        among="requesters",
    ),
)


def may_see(person: Person, action: ActionRecord) -> bool:
    return not HIDDEN.stops(person, action)


def require_visible(caller: Caller, action: ActionRecord | None) -> ActionRecord:
    """An Action that the caller may not see does not exist, as far as the caller can tell."""
    if action is not None:
        if isinstance(caller, SourceCaller):
            if (action.source_id, action.environment) == (caller.source.id, caller.environment):
                return action
        elif (
            may_see(caller.person, action) if isinstance(caller, PersonCaller) else caller.role is Role.ADMIN
        ):
            return action
    raise Refusal(
        Code.NOT_FOUND, "There is no such Action for this credential. Live and test keys share none."
    )


def obstacle(
    person: Person, action: ActionRecord, policy: SourcePolicy, *, approving: bool = True
) -> str | None:
    """Why this person may not decide, or `None` if they may. Saying no is open to the requester too."""
    bars = FROM_APPROVING if approving else _FROM_DECIDING
    return next((bar.reason for bar in bars if bar.stops(person, action, policy)), None)


def eligible_people(action: ActionRecord, policy: SourcePolicy, people: Iterable[Person]) -> list[Person]:
    return [person for person in people if obstacle(person, action, policy) is None]


def find_people(names: Iterable[str], field: str, policy: SourcePolicy, people: Directory) -> list[Reviewer]:
    """Look up email addresses or user ids, in an order that does not depend on the request's."""
    found = set()
    for name in map(normal_name, names):
        person = next((person for person in people() if name in (person.email, person.id)), None)
        if person is None or not person.is_active:
            raise invalid(field, f"{name} is not an active person here; an admin can invite them.")
        if _is_unlisted(person, policy):
            raise invalid(field, f"{name} is not one of this Source's reviewers.")
        found.add(Reviewer(person.id, person.email, person.display_name))
    return sorted(found, key=lambda reviewer: reviewer.user_id)


def approvals_needed(action: ActionRecord, policy: SourcePolicy) -> int:
    """A notice approves nothing, so one person can always mark it done."""
    if action.content.interaction is None:
        return 1
    return max(policy.required_approvals, action.voting.required if action.voting else 1)


def plan_voting(action: ActionRecord, policy: SourcePolicy, people: Directory) -> Voting | None:
    """A fresh count for new content, or `None` where the first answer decides."""
    asked, named = action.content.approval_policy, named_people(action)
    if action.content.visibility == "restricted" and not named:
        raise invalid("visibility", "a restricted Action needs reviewers or an assignee.")
    required = policy.required_approvals if action.content.interaction else 1
    if not (asked or named or required > 1):
        return None

    eligible = len(eligible_people(action, policy, people()))
    if asked and asked.mode == "all":
        if not (named or policy.reviewer_user_ids):
            raise invalid("approval_policy", "the mode all needs named reviewers.")
        required = max(required, len(named) or eligible)
    elif asked:
        required = max(required, asked.required_approvals or 1)
    is_vote = asked is not None or required > 1
    if is_vote and not can_be_voted_on(action.content):
        raise invalid(
            "approval_policy" if asked else "options",
            f"{required} must approve this, so ask a boolean question or give two options: `{APPROVE}` and "
            f"`{REJECT}`, or the ones named by `approval_option_id` and `rejection_option_id`.",
        )
    if eligible < required:
        raise invalid(
            "approval_policy" if asked else "reviewer_emails",
            f"{required} must approve, but only {eligible} may; the people in `requested_by` do not count.",
        )
    return Voting(required, eligible) if is_vote else None


def can_be_voted_on(content: Content) -> bool:
    question, asked = content.interaction, content.approval_policy or ApprovalPolicy("any")
    mapped = [option for option in (asked.approval_option_id, asked.rejection_option_id) if option]
    if not isinstance(question, SingleChoice):
        return isinstance(question, Boolean) and not mapped
    ids = {option.id for option in question.options}
    rejection = rejection_option_id(question, asked)
    # One "no" closes a vote, and a deadline may give it. Calling `approve` the "no" would bypass both rules.
    is_honest = rejection not in (APPROVE, asked.approval_option_id) and asked.approval_option_id != REJECT
    return len(ids) == 2 and rejection in ids and ids.issuperset(mapped) and is_honest
