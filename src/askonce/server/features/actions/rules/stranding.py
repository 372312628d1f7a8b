"""Open Actions that nobody can approve any more, since people or a policy have changed."""

from collections.abc import Iterable

from askonce.protocol.sources import SourcePolicy
from askonce.server.core.callers import Person
from askonce.server.features.actions.rules.reviewers import approvals_needed, can_be_voted_on, eligible_people
from askonce.server.features.actions.rules.state import ActionRecord


def why_stranded(action: ActionRecord, policy: SourcePolicy, people: Iterable[Person]) -> str | None:
    """`None` unless it is stranded. Given a policy or people as they would be, this tries a change out."""
    if action.status != "open":
        return None
    needed = approvals_needed(action, policy)
    if needed > 1 and not can_be_voted_on(action.content):
        return f"Its Source needs {needed} approvals, and only a yes-or-no question can be voted on."
    eligible = len(eligible_people(action, policy, people))
    if eligible >= needed:
        return None
    if eligible:
        return f"{needed} must approve it, and only {eligible} may."
    return "Nobody who may answer it is active."
