"""What makes a Source's policy acceptable."""

from collections.abc import Sequence

from msgspec.structs import replace

from askonce.protocol.errors import invalid
from askonce.protocol.sources import SourcePolicy
from askonce.protocol.text import reveal
from askonce.server.core.callers import Person, normal_name


def checked_policy(
    policy: SourcePolicy, people: Sequence[Person], *, already_listed: Sequence[str] = ()
) -> SourcePolicy:
    """The policy with each reviewer named by id.

    A reviewer who is deactivated stays listed: an emptied list would let everyone decide.
    """
    known = {name: person for person in people for name in (person.id, person.email)}
    ids = set()
    for name in map(normal_name, policy.reviewer_user_ids):
        person = known.get(name)
        if person is None or not (person.is_active or person.id in already_listed):
            raise invalid("reviewers", f"{reveal(name)} is not an active person here; invite them first.")
        ids.add(person.id)
    if 0 < len(ids) < policy.required_approvals:
        raise invalid(
            "required_approvals",
            f"{policy.required_approvals} must approve, but the list of reviewers has only {len(ids)}.",
        )
    return replace(policy, reviewer_user_ids=sorted(ids))
