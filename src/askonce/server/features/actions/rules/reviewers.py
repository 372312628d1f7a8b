"""Who may see an Action, and who may decide it.

The Source's policy, or a rule in its place, draws a circle, which a request can only narrow. Those whom
a rule escalates to are added whoever is named, so that no request or reassignment keeps them out. The policy
is applied as it stands at each decision, not as it stood when the question was asked.

Each reason to stop someone is a `Bar`, which is data. `Bar.stops` applies it to one Action, and
`store.listing` to all of them in SQL, so a page and a list cannot disagree.

A person decides in a seat: their own or, as a stand-in, that of someone who is away. Every bar holds for
the seat's owner, and the personal ones for whoever sits in it too. A vote uses up both of them.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from msgspec import Struct

from askonce.protocol.errors import Code, Refusal, invalid
from askonce.protocol.responses import Reviewer
from askonce.protocol.sources import SourcePolicy
from askonce.server.core.callers import GROUP, Caller, Person, PersonCaller, Role, SourceCaller, normal_name
from askonce.server.features.actions.rules.present import Present
from askonce.server.features.actions.rules.state import ActionRecord

#: Everyone with an account. A function, since most requests name nobody and need not load it.
Directory = Callable[[], Sequence[Person]]
Lists = Mapping[str, Collection[str]]
_ADDRESS = re.compile(r'[^\s<>(),;:"]+@[^\s<>(),;:"]+')


def asked_people(action: ActionRecord) -> set[str]:
    """The reviewers and the assignee whom the request names: people's ids, and groups."""
    named = {reviewer.user_id for reviewer in action.reviewers}
    return named | {assignee} if (assignee := action.content.assignee_user_id) else named


def named_people(action: ActionRecord) -> set[str]:
    """Those, unless it has been reassigned. If there are any, others decide only on escalation."""
    return {one.user_id for one in action.reassigned_to} or asked_people(action)


def lists_of(action: ActionRecord) -> Lists:
    """The lists of people that an Action carries. They are also rows of `action_people`."""
    content, named = action.content, named_people(action)
    if named and action.routing:
        named.update(action.routing.escalated)
    return {
        "named": named,
        "ruled": (*action.routing.reviewers, *action.routing.escalated) if action.routing else (),
        # An empty list would stop nobody, so a name that nobody has takes their place.
        "readers": (named or {""}) if content.visibility == "restricted" else (),
        "requesters": {one for name in content.requested_by for one in _names_in(name)}
        if content.interaction
        else (),
        "voters": action.voting.spent if action.voting else (),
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
    """What a list may know a person by.

    No other name looks like an id or a group, so those count only as requesters.
    """
    return person.id, person.email, *person.groups, *person.other_names


def is_among(person: Person, names: Iterable[str]) -> bool:
    return not set(names_of(person)).isdisjoint(names)


def is_listed(person: Person, policy: SourcePolicy) -> bool:
    return not policy.reviewer_user_ids or is_among(person, policy.reviewer_user_ids)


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
        return self.stops_on(person, lists_of(action), policy)

    def stops_on(self, person: Person, lists: Lists, policy: SourcePolicy | None) -> bool:
        if self.person and not self.person(person):
            return False
        if self.policy and policy and not self.policy(person, policy):
            return False
        if self.without and lists[self.without]:
            return False
        if self.among and not (lists[self.among] and is_among(person, lists[self.among])):
            return False
        return not self.outside or bool(lists[self.outside] and not is_among(person, lists[self.outside]))


class Bars(Struct, frozen=True):
    #: For the person, and for anyone in whose seat they would sit.
    personal: tuple[Bar, ...]
    #: Only for the seat's owner.
    of_seat: tuple[Bar, ...]

    def reason(self, owner: Person, lists: Lists, policy: SourcePolicy) -> str | None:
        return _first(self.personal, owner, lists, policy) or _first(self.of_seat, owner, lists, policy)

    def seats(self, person: Person, lists: Lists, policy: SourcePolicy) -> list[Person]:
        """The owners of the seats that these bars leave to this person, their own first."""
        return [one for one in (person, *person.stands_in_for) if self.let_sit(person, one, lists, policy)]

    def let_sit(self, person: Person, owner: Person, lists: Lists, policy: SourcePolicy) -> bool:
        is_barred = owner is not person and _first(self.personal, person, lists, policy)
        return not (is_barred or self.reason(owner, lists, policy))


def _first(bars: Iterable[Bar], person: Person, lists: Lists, policy: SourcePolicy) -> str | None:
    for bar in bars:
        if bar.stops_on(person, lists, policy):
            return bar.reason
    return None


def _is_shut_out(person: Person, policy: SourcePolicy) -> bool:
    return policy.is_private and not is_listed(person, policy)


VOTED = Bar("You have already voted on this Action; each person votes once.", among="voters")
SNOOZED = Bar("You have snoozed this Action.", among="snoozers")
UNLISTED = Bar(
    "You are not one of this Source's reviewers.",
    policy=lambda person, policy: not is_listed(person, policy),
    without="ruled",
)
UNRULED = Bar(
    "A rule of this Source sends this to other people; the Action's page lists them.", outside="ruled"
)
_REQUESTER = Bar(
    "You asked for this, so someone else must approve it.",
    policy=lambda _, policy: not policy.requester_may_approve,
    among="requesters",
)
_FROM_REJECTING = Bars(
    (
        Bar("Your account is deactivated.", person=lambda person: not person.is_active),
        Bar("An auditor only reads.", person=lambda person: person.is_auditor),
    ),
    (
        UNLISTED,
        UNRULED,
        Bar("This Action is for the reviewers that it lists, and you are not one of them.", outside="named"),
    ),
)
FROM_APPROVING = Bars((*_FROM_REJECTING.personal, _REQUESTER), _FROM_REJECTING.of_seat)
#: What gets past these is waiting for a person.
FROM_VOTING = Bars((*FROM_APPROVING.personal, VOTED), FROM_APPROVING.of_seat)
#: Not for those who see everything, and that is no part of their seat.
FROM_SEEING = Bars(
    (),
    (
        Bar("This Action is restricted.", outside="readers"),
        Bar("Its Source is private.", policy=_is_shut_out, without="ruled"),
        Bar("Its Source is private.", policy=_is_shut_out, outside="ruled"),
    ),
)


def may_see(person: Person, action: ActionRecord, policy: SourcePolicy) -> bool:
    return person.sees_everything or bool(FROM_SEEING.seats(person, lists_of(action), policy))


def may_see_source(caller: Caller, policy: SourcePolicy) -> bool:
    """For what a Source has besides Actions, such as its Runs. Whose key it is, is not at issue here."""
    if not isinstance(caller, PersonCaller) or (person := caller.person).sees_everything:
        return True
    return not all(_is_shut_out(one, policy) for one in (person, *person.stands_in_for))


def require_visible(caller: Caller, action: ActionRecord | None, present: Present) -> ActionRecord:
    """An Action that the caller may not see does not exist, as far as the caller can tell."""
    if action is not None:
        if isinstance(caller, SourceCaller):
            if (action.source_id, action.environment) == (caller.source.id, caller.environment):
                return action
        elif isinstance(caller, PersonCaller):
            if may_see(caller.person, action, present.source(action.source_id).policy):
                return action
        elif caller.role is Role.ADMIN:
            return action
    raise Refusal(
        Code.NOT_FOUND, "There is no such Action for this credential. Live and test keys share none."
    )


def obstacle(
    person: Person, action: ActionRecord, policy: SourcePolicy, *, approving: bool = True
) -> str | None:
    """Why this person may not decide, or `None` if they may. Saying no is open to the requester too."""
    bars, lists = FROM_APPROVING if approving else _FROM_REJECTING, lists_of(action)
    return None if bars.seats(person, lists, policy) else bars.reason(person, lists, policy)


def free_seat(
    person: Person, action: ActionRecord, policy: SourcePolicy, *, approving: bool = True
) -> Person | None:
    """In whose seat this person would decide now. `None` if there is none, or each has been voted in."""
    bars = FROM_VOTING if approving else Bars((*_FROM_REJECTING.personal, VOTED), _FROM_REJECTING.of_seat)
    return next(iter(bars.seats(person, lists_of(action), policy)), None)


def why_voted(person: Person, action: ActionRecord) -> str:
    """For someone who may decide, but has no free seat."""
    for vote in action.voting.votes if action.voting else ():
        if vote.stand_in_for and vote.stand_in_for.id == person.id:
            return f"{vote.reviewer_email} has voted as your stand-in; each person votes once."
    if VOTED.stops(person, action):
        return VOTED.reason
    return "The person whom you stand in for has already voted; each person votes once."


def eligible_people(action: ActionRecord, policy: SourcePolicy, people: Iterable[Person]) -> list[Person]:
    """Those who may approve in their own right. A stand-in adds no seat."""
    lists = lists_of(action)
    return [person for person in people if not FROM_APPROVING.reason(person, lists, policy)]


def is_escalated(person: Person, action: ActionRecord) -> bool:
    """The person has a seat only because the question has been escalated."""
    if not (action.routing and is_among(person, action.routing.escalated)):
        return False
    named = named_people(action)
    return not is_among(person, action.routing.reviewers) or bool(named and not is_among(person, named))


def find_people(names: Iterable[str], field: str, people: Directory) -> list[Reviewer]:
    """Look up email addresses or user ids, in an order that does not depend on the request's.

    Those who have left are found too, so that a request which is repeated stays the same request.
    """
    found = set()
    for name in map(normal_name, names):
        if name.startswith(GROUP):
            found.add(Reviewer(name, name))
        elif person := next((person for person in people() if name in (person.email, person.id)), None):
            found.add(person.as_reviewer)
        elif any(GROUP + name in person.groups for person in people()):
            raise invalid(field, f"{name} is a group; write {GROUP}{name}.")
        else:
            raise invalid(field, f"{name} is not an active person here; an admin can invite them.")
    return sorted(found, key=lambda reviewer: reviewer.user_id)


def require_able(name: str, field: str, people: Sequence[Person]) -> list[Person]:
    """Those under this id or group who can decide anything. It refuses if there are none."""
    found = [person for person in people if name == person.id or name in person.groups]
    if able := [person for person in found if person.can_decide]:
        return able
    if name.startswith(GROUP):
        raise invalid(field, f"{name} is no group here, or has no active member who can decide.")
    if found[0].is_active:
        raise invalid(field, f"{found[0].email} is an auditor, who only reads.")
    raise invalid(field, f"{found[0].email} is not an active person here; an admin can invite them.")
