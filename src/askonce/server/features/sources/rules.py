"""What makes a Source's policy acceptable."""

from collections.abc import Sequence

from msgspec.structs import replace

from askonce.protocol.errors import invalid
from askonce.protocol.sources import SourcePolicy
from askonce.protocol.text import reveal
from askonce.server.core.callers import GROUP, Person, normal_name


def checked_policy(
    policy: SourcePolicy, people: Sequence[Person], groups: Sequence[str], already_listed: Sequence[str]
) -> SourcePolicy:
    """The policy with each reviewer named by id, or as a group.

    Those who are deactivated or removed stay listed: an emptied list would let everyone decide.
    """
    known = {name: person for person in people for name in (person.id, person.email)}
    ids = set()
    for name in map(normal_name, policy.reviewer_user_ids):
        if name.startswith(GROUP):
            if name not in (*groups, *already_listed):
                raise invalid("reviewers", f"there is no {reveal(name)}; add the group first.")
            ids.add(name)
            continue
        person = known.get(name)
        if person is None and GROUP + name in groups:
            raise invalid("reviewers", f"{name} is a group, so write {GROUP}{name}.")
        if person is None or not (person.is_active or person.id in already_listed):
            raise invalid("reviewers", f"{reveal(name)} is not an active person here; invite them first.")
        if person.is_auditor and person.id not in already_listed:
            raise invalid("reviewers", f"{person.email} is an auditor, who only reads.")
        ids.add(person.id)
    if policy.is_private and not ids:
        raise invalid("is_private", "needs a list of reviewers, since everyone is one otherwise.")
    if 0 < len(ids) < policy.required_approvals and not any(name.startswith(GROUP) for name in ids):
        raise invalid(
            "required_approvals",
            f"{policy.required_approvals} must approve, but the list of reviewers has only {len(ids)}.",
        )
    return replace(policy, reviewer_user_ids=sorted(ids))
