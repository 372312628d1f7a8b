"""Open Actions that nobody can approve any more, since people or a policy have changed."""

from collections.abc import Iterable, Mapping, Sequence

from askonce.protocol.sources import SourcePolicy
from askonce.server.core.callers import Person
from askonce.server.features.actions.rules.reviewers import eligible_people, lists_of
from askonce.server.features.actions.rules.state import ActionRecord
from askonce.server.features.actions.rules.voting import approvals_needed, can_be_voted_on


def why_stranded(action: ActionRecord, policy: SourcePolicy, people: Iterable[Person]) -> str | None:
    """`None` unless it is stranded. Given a policy or people as they would be, this tries a change out."""
    if action.status != "open":
        return None
    able = eligible_people(action, policy, people)
    eligible, needed = len(able), approvals_needed(action, policy, able)
    if needed > 1 and not can_be_voted_on(action.content):
        return f"Its Source needs {needed} approvals, and only a yes-or-no question can be voted on."
    if eligible >= needed:
        return None
    if eligible:
        return f"{needed} must approve it, and only {eligible} may."
    return "Nobody who may answer it is active."


class Circle:
    """Everyone, and each Source's policy by its id. For many Actions, most of which are alike."""

    def __init__(self, policies: Mapping[str, SourcePolicy], people: Sequence[Person]) -> None:
        self._policies, self._people = policies, people
        self._known: dict[object, str | None] = {}

    def why_stranded(self, action: ActionRecord) -> str | None:
        policy, lists = self._policies[action.source_id], lists_of(action)
        content, asked = action.content, action.content.approval_policy
        kind = (
            *(action.source_id, action.status, content.interaction is None),
            asked and (asked.mode, asked.required_approvals),
            *(action.routing and action.routing.approvals, can_be_voted_on(content)),
            *(frozenset(lists[which]) for which in ("named", "ruled", "requesters")),
        )
        if kind not in self._known:
            self._known[kind] = why_stranded(action, policy, self._people)
        return self._known[kind]
