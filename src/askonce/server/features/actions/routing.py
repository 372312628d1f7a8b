"""Settling who decides an Action, in the commit that changes it: its Source's rules, or else its policy."""

from collections.abc import Sequence

from msgspec.structs import replace

from askonce.protocol.errors import Refusal
from askonce.server.core.callers import SYSTEM
from askonce.server.core.commit import Commit
from askonce.server.features.actions.rulebook.store import rulebook_of
from askonce.server.features.actions.rules import rulings
from askonce.server.features.actions.rules.state import ActionRecord, Change, Routing, step
from askonce.server.features.actions.rules.voting import plan_voting
from askonce.server.features.actions.store import allowances


def routed(commit: Commit, change: Change, staged: Sequence[Change]) -> Change:
    """The change with its rules applied and a fresh count, if it is one that people must read afresh."""
    before, action = change.before, change.after
    if before and before.unchanged_since_version == action.unchanged_since_version:
        return change
    if (routing := _routing(commit, action, staged)) or action.routing:
        action = replace(action, routing=routing)
    if routing is None or routing.ruling.then == "ask":
        action = _counted(commit, action)
    if change.event and routing:
        change.event.data["ruling"] = routing.ruling
    return change if action is change.after else replace(change, after=action)


def rerouted(commit: Commit, action: ActionRecord, staged: Sequence[Change]) -> list[Change]:
    """Bring a question, or people's unspent approval, under rules that have been set since."""
    source = commit.source(action.source_id)
    is_current = (
        action.routing.ruling.version == source.rules_version if action.routing else not source.rules_digest
    )
    if (
        is_current
        or action.is_raised
        or action.is_ruled_on
        or not (action.status == "open" or action.is_unspent)
    ):
        return []
    routing = _routing(commit, action, staged)
    if action.closing:
        is_approved_anyway = routing and routing.ruling.then == "approve"
        return [] if is_approved_anyway else [Change(action, replace(action, routing=routing), event=None)]
    data: dict[str, object] = {"via": "rules", "changed": [], "ruling": routing and routing.ruling}
    return [step(action, "action.updated", SYSTEM, commit.now_ms, data, routing=routing)]


def keep_allowances(commit: Commit, changes: Sequence[Change]) -> None:
    resolved = [
        one.after
        for one in changes
        if one.after.routing and one.event and one.event.type == "action.resolved"
    ]
    if resolved:
        allowances.keep(commit.db, resolved)


def _counted(commit: Commit, action: ActionRecord) -> ActionRecord:
    """A reassignment holds through a change, unless it does not fit what is asked now."""
    try:
        voting = plan_voting(action, commit.source(action.source_id).policy, commit.people)
    except Refusal:
        if not action.reassigned_to:
            raise
        return _counted(commit, replace(action, reassigned_to=()))
    return replace(action, voting=voting) if voting else action


def _routing(commit: Commit, action: ActionRecord, staged: Sequence[Change]) -> Routing | None:
    source, now_ms = commit.source(action.source_id), commit.now_ms
    if action.is_raised or not source.rules_digest:
        return None

    def uses_of(name: str) -> int:
        used = (
            one.after for one in staged if one.after.is_ruled_on and not (one.before and one.before.closing)
        )
        unsaved = sum(bool(one.routing and one.routing.use and one.routing.use[0] == name) for one in used)
        return commit.once(allowances.lock_and_count_uses, name, now_ms) + unsaved

    findings = rulebook_of(commit.db, source).findings(rulings.facts(action, now_ms))
    routing = rulings.route(action, findings, uses_of, commit)
    if routing.may_grant and rulings.may_grant(action := replace(action, routing=routing), commit):
        grants = commit.once(allowances.grants_in_force, source.id, now_ms, commit.db.for_update)
        return rulings.under_grant(action, grants, commit) or routing
    return routing
