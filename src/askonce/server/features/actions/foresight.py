"""What a change of people or of a policy would do to open Actions, approvals and Sources."""

from collections.abc import Iterator, Sequence

from askonce.db import Connection
from askonce.server.core import directory, passkeys
from askonce.server.core.callers import Person, Source
from askonce.server.core.lookups import Lookups
from askonce.server.core.relying_party import RelyingParty
from askonce.server.core.settings import Settings
from askonce.server.features.actions.rulebook.store import rulebook_of
from askonce.server.features.actions.rules import deciding
from askonce.server.features.actions.rules.approvals import withdrawal_of
from askonce.server.features.actions.rules.reviewers import is_among
from askonce.server.features.actions.rules.state import ActionRecord
from askonce.server.features.actions.store import actions, outlines, stranded

_NAMED = 3
_PEOPLE_NAMED = 5


def warnings(db: Connection, then: Sequence[Person]) -> list[str]:
    """`then` is everyone, as they would be."""
    found = _settled_by(_AsIf(db, then))
    if (left := stranded.stranded_by(db, people=then)).total:
        titles = _titles([action for action, _ in left.first], left.total)
        found.append(f"Nobody will be able to approve {_many(left.total)}: {titles}.")
    now = directory.people(db)
    return found + [
        f"{what} will have fewer active reviewers than the approvals that it needs."
        for source in directory.sources(db)
        for what, names, needed in _circles(db, source)
        if _headcount(names, now) >= needed > _headcount(names, then)
    ]


def under_policy(db: Connection, changed: Source) -> list[str]:
    """What the Source's new policy would approve, and which approvals it would end."""
    return _settled_by(_AsIf(db, directory.people(db), changed), changed.id)


def without_passkeys(db: Connection, settings: Settings, source: Source) -> list[str]:
    """Whom the Source's policy or its rules ask for a passkey that they do not have."""
    policy = source.policy
    circles: list[Sequence[str]] = [policy.reviewer_user_ids] if policy.require_passkey else []
    for rule in rulebook_of(db, source).rules if source.rules_digest else ():
        if rule.then == "ask" and (policy.require_passkey or rule.require_passkey):
            circles += [rule.reviewers or policy.reviewer_user_ids, *(to for _, to in rule.escalations)]
    if not circles:
        return []
    party = RelyingParty.at(settings.public_url)
    if party.obstacle:
        return [f"Nobody will be able to approve what needs a passkey. {party.obstacle}"]
    holders = {one.person_id for one in passkeys.every(db) if one.rp_id == party.id}
    lacking = sorted(
        person.email
        for person in directory.people(db)
        if person.id not in holders and any(_headcount(names, [person]) for names in circles)
    )
    if not lacking:
        return []
    named = ", ".join(lacking[:_PEOPLE_NAMED])
    more = f" and {len(lacking) - _PEOPLE_NAMED:,} more" * (len(lacking) > _PEOPLE_NAMED)
    return [f"These reviewers cannot approve until they add a passkey: {named}{more}."]


def _settled_by(as_if: Lookups, source_id: str | None = None) -> list[str]:
    db, found = as_if.db, []
    voted = outlines.outlines(db, actions.voted_on(db, source_id))
    if passing := [one for one in voted if any(step.after.closing for step in deciding.recount(one, as_if))]:
        titles = _titles(passing, len(passing))
        found.append(f"{_many(len(passing))} will be approved at once, by the votes already given: {titles}.")
    unclaimed = outlines.outlines(db, actions.unclaimed(db, source_id))
    present = Lookups(db)
    if lapsing := [one for one in unclaimed if withdrawal_of(one, as_if) and not withdrawal_of(one, present)]:
        what = "1 approval" if len(lapsing) == 1 else f"{len(lapsing):,} approvals"
        found.append(f"No worker will be able to claim {what} any more: {_titles(lapsing, len(lapsing))}.")
    return found


class _AsIf(Lookups):
    """The present, but with these people, and with one Source changed."""

    def __init__(self, db: Connection, everyone: Sequence[Person], changed: Source | None = None) -> None:
        super().__init__(db)
        self._everyone = {person.id: person for person in everyone}
        self._changed = changed

    def source(self, source_id: str) -> Source:
        return self._changed if self._changed and self._changed.id == source_id else super().source(source_id)

    def person(self, person_id: str) -> Person | None:
        return self._everyone.get(person_id)

    def people(self) -> list[Person]:
        return list(self._everyone.values())


def _circles(db: Connection, source: Source) -> Iterator[tuple[str, Sequence[str], int]]:
    """The Source's policy and each of its rules: whom it asks, and how many of them must approve."""
    policy = source.policy
    yield f"The Source “{source.name}”", policy.reviewer_user_ids, policy.required_approvals
    for rule in rulebook_of(db, source).rules if source.rules_digest else ():
        what = f"The rule “{rule.name}” of “{source.name}”"
        if rule.reviewers or rule.approvals:
            yield (
                what,
                rule.reviewers or policy.reviewer_user_ids,
                rule.approvals or policy.required_approvals,
            )
        for _, names in rule.escalations:
            yield f"An escalation of t{what[1:]}", names, 1


def _headcount(names: Sequence[str], people: Sequence[Person]) -> int:
    return sum(person.can_decide and (not names or is_among(person, names)) for person in people)


def _many(count: int) -> str:
    return "1 open Action" if count == 1 else f"{count:,} open Actions"


def _titles(first: list[ActionRecord], total: int) -> str:
    named = ", ".join(f"“{action.content.title[:80]}”" for action in first[:_NAMED])
    return f"{named} and {total - _NAMED:,} more" if total > _NAMED else named
