"""Who may see an Action, who may decide it, and how many must approve.

The Source's policy, or a rule in its place, draws a circle, which a request can only narrow. The policy
is applied as it stands at each decision, not as it stood when the question was asked.

Each reason to stop someone is a `Bar`, which is data. `Bar.stops` applies it to one Action, and
`store.listing` to all of them in SQL, so a page and a list cannot disagree.
"""

import re
from collections.abc import Callable, Collection, Iterable, Sequence

from msgspec import Struct

from askonce.protocol.approval import APPROVE, REJECT, approving_option, rejection
from askonce.protocol.content import ApprovalPolicy, Content
from askonce.protocol.errors import Code, Refusal, invalid
from askonce.protocol.interactions import Boolean, SingleChoice
from askonce.protocol.responses import Reviewer
from askonce.protocol.sources import SourcePolicy
from askonce.server.core.callers import Caller, Person, PersonCaller, Role, SourceCaller, normal_name
from askonce.server.features.actions.rules.present import Present
from askonce.server.features.actions.rules.state import ActionRecord, Voting

#: Everyone with an account. A function, since most requests name nobody and need not load it.
Directory = Callable[[], Sequence[Person]]
#: Begins the ids of the reviewers whom a test key plays.
TEST_REVIEWER = "test_reviewer_"
#: Begins a group's name, wherever reviewers are named.
GROUP = "group:"
_ADDRESS = re.compile(r'[^\s<>(),;:"]+@[^\s<>(),;:"]+')


def named_people(action: ActionRecord) -> set[str]:
    """The ids of the reviewers and the assignee. If there are any, nobody else decides."""
    named = {reviewer.user_id for reviewer in action.reviewers}
    return named | {assignee} if (assignee := action.content.assignee_user_id) else named


def lists_of(action: ActionRecord) -> dict[str, Collection[str]]:
    """The lists of people that an Action carries. They are also rows of `action_people`."""
    content, named = action.content, named_people(action)
    return {
        "named": named,
        "ruled": (*action.routing.reviewers, *action.routing.escalated) if action.routing else (),
        # An empty list would stop nobody, so a name that nobody has stands in.
        "readers": (named or {""}) if content.visibility == "restricted" else (),
        "requesters": {one for name in content.requested_by for one in _names_in(name)}
        if content.interaction
        else (),
        "voters": [vote.reviewer_user_id for vote in action.voting.votes] if action.voting else (),
        "snoozers": () if action.closing else action.snoozes,
    }


def _names_in(requester: str) -> set[str]:
    """Git and mail write `Carol <carol@example.com>`, and `git log` gives one on each line."""
    return {*map(str.strip, requester.splitlines()), *_ADDRESS.findall(requester)}


def unknown_requesters(action: ActionRecord, people: Iterable[Person]) -> list[str]:
    """The names in `requested_by` that match nobody, and so keep nobody from approving."""
    known = {name for person in people for name in names_of(person)}
    return [name for name in action.content.requested_by if known.isdisjoint(_names_in(name))]


def names_of(person: Person) -> tuple[str, ...]:
    """What a list may know a person by. No other name looks like an id, so those count only as requesters."""
    return person.id, person.email, *person.other_names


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
    #: This list is empty.
    without: str | None = None

    def stops(self, person: Person, action: ActionRecord, policy: SourcePolicy | None = None) -> bool:
        if self.person and not self.person(person):
            return False
        if self.policy and policy and not self.policy(person, policy):
            return False
        if self.without and lists_of(action)[self.without]:
            return False
        if self.among and set(names_of(person)).isdisjoint(lists_of(action)[self.among]):
            return False
        if self.outside:
            listed = lists_of(action)[self.outside]
            return bool(listed) and set(names_of(person)).isdisjoint(listed)
        return True


HIDDEN = Bar("This Action is restricted.", person=lambda person: not person.is_admin, outside="readers")
VOTED = Bar("You have already voted on this Action; each person votes once.", among="voters")
_UNLISTED = Bar("You are not one of this Source's reviewers.", policy=_is_unlisted, without="ruled")
_UNRULED = Bar("A rule of this Source sends this to other people.", outside="ruled")
SNOOZED = Bar("You have snoozed this Action.", among="snoozers")
_FROM_DECIDING = (
    Bar("Your account is deactivated.", person=lambda person: not person.is_active),
    _UNLISTED,
    _UNRULED,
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


def find_people(names: Iterable[str], field: str, people: Directory) -> list[Reviewer]:
    """Look up email addresses or user ids, in an order that does not depend on the request's."""
    found = set()
    for name in map(normal_name, names):
        person = next((person for person in people() if name in (person.email, person.id)), None)
        if person is None or not person.is_active:
            raise invalid(field, f"{name} is not an active person here; an admin can invite them.")
        found.add(Reviewer(person.id, person.email, person.display_name))
    return sorted(found, key=lambda reviewer: reviewer.user_id)


def approvals_needed(action: ActionRecord, policy: SourcePolicy) -> int:
    """Under the present policy. A notice approves nothing, so one person can always mark it done."""
    if action.content.interaction is None:
        return 1
    return max(_ruled_for(action, policy), _asked_for(action, action.voting.eligible if action.voting else 1))


def _ruled_for(action: ActionRecord, policy: SourcePolicy) -> int:
    return (action.routing and action.routing.approvals) or policy.required_approvals


def is_escalated(person: Person, action: ActionRecord) -> bool:
    """The person may decide only because the question has been escalated."""
    return bool(
        action.routing
        and action.routing.escalated
        and set(names_of(person)).isdisjoint(action.routing.reviewers)
    )


def _asked_for(action: ActionRecord, eligible: int) -> int:
    asked = action.content.approval_policy
    if asked and asked.mode == "all":
        return len(named_people(action)) or eligible
    return (asked and asked.required_approvals) or 1


def still_counts(approver_id: str, action: ActionRecord, present: Present) -> bool:
    """The approval of someone who has since lost the right to give it does not."""
    if approver_id.startswith(TEST_REVIEWER):
        return True
    person = present.person(approver_id)
    return person is not None and obstacle(person, action, present.source(action.source_id).policy) is None


def present_voting(action: ActionRecord, present: Present) -> Voting | None:
    """The count as people and policy now have it; or, for a closed Action, as it ended."""
    if action.closing:
        return action.voting
    policy = present.source(action.source_id).policy
    if action.voting is None and approvals_needed(action, policy) == 1:
        return None
    eligible = len(eligible_people(action, policy, present.people()))
    cast = action.voting.votes if action.voting else ()
    votes = tuple(vote for vote in cast if still_counts(vote.reviewer_user_id, action, present))
    return Voting(max(_ruled_for(action, policy), _asked_for(action, eligible)), eligible, votes)


def plan_voting(action: ActionRecord, policy: SourcePolicy, people: Directory) -> Voting | None:
    """A fresh count for new content, or `None` where the first answer decides."""
    asked, named = action.content.approval_policy, named_people(action)
    if action.content.visibility == "restricted" and not named:
        raise invalid("visibility", "a restricted Action needs reviewers or an assignee.")
    required = _ruled_for(action, policy) if action.content.interaction else 1
    if not (asked or named or required > 1):
        return None

    for person in (person for person in people() if person.id in named):
        field = "assignee_email" if person.id == action.content.assignee_user_id else "reviewer_emails"
        if _UNLISTED.stops(person, action, policy):
            raise invalid(field, f"{person.email} is not one of this Source's reviewers.")
        if action.routing and _UNRULED.stops(person, action):
            rule = action.routing.ruling.rule
            raise invalid(field, f'the rule "{rule}" sends this to other people than {person.email}.')

    eligible = len(eligible_people(action, policy, people()))
    if asked and asked.mode == "all" and not (named or policy.reviewer_user_ids or lists_of(action)["ruled"]):
        raise invalid("approval_policy", "the mode all needs named reviewers.")
    required = max(required, _asked_for(action, eligible))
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
    # One "no" closes a vote, and a deadline may give it. Calling `approve` the "no" would bypass both rules.
    is_honest = asked.rejection_option_id != APPROVE and ids.issuperset(mapped)
    return len(ids) == 2 and is_honest and bool(approving_option(content) and rejection(content))
