"""What a Source's rules mean for one Action. The first rule that matches decides.

Doubt never leads to an approval. An `approve` rule that cannot be evaluated is skipped, an `ask` rule
applies with no fewer approvals than a later one would need, and a `reject` rule keeps every later rule, and
any grant, from approving.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from askonce.protocol.approval import approval
from askonce.protocol.fields import Environment, RuleEffect, from_ms
from askonce.protocol.responses import Actor, Ruling
from askonce.server.core.callers import GROUP, SYSTEM, Person
from askonce.server.features.actions.rules.present import Present
from askonce.server.features.actions.rules.reviewers import free_seat, is_escalated, named_people
from askonce.server.features.actions.rules.state import ActionRecord, Change, Routing, step
from askonce.server.features.actions.rules.voting import approvals_needed, still_counts


class Limit(NamedTuple):
    uses: int
    span_ms: int
    written: str


class Rule(Struct, frozen=True, kw_only=True):
    name: str
    then: RuleEffect
    reason: str = ""
    limit: Limit | None = None
    #: Email addresses and groups.
    reviewers: tuple[str, ...] = ()
    approvals: int | None = None
    #: After how long, and to whom.
    escalations: tuple[tuple[int, tuple[str, ...]], ...] = ()
    grants: bool = False


class Finding(NamedTuple):
    rule: Rule
    #: Why its condition could not be evaluated. Otherwise it holds.
    doubt: str | None


class GrantRecord(Struct, frozen=True, kw_only=True):
    id: str
    source_id: str
    environment: Environment
    decision_class: str
    run_id: str | None
    rule: str
    rules_version: int
    by: Actor
    action_id: str
    expires_at_ms: int


def facts(action: ActionRecord, now_ms: int) -> dict[str, Any]:
    content = action.content
    return {
        "subject": action.subject or {},
        "title": content.title,
        "decision_class": content.decision_class or "",
        "priority": content.priority,
        "now": from_ms(now_ms),
    }


def route(
    action: ActionRecord, findings: Iterator[Finding], uses_of: Callable[[str], int], present: Present
) -> Routing:
    """`uses_of` says how many approvals count against a limit now."""
    version = present.source(action.source_id).rules_version
    notes: list[str] = []
    # After either, no rule approves. Once a rule has wanted to, none rejects: people are asked instead.
    may_be_rejected = was_held_back = False
    for rule, doubt in findings:
        if doubt:
            notes.append(f'The rule "{rule.name}" could not be evaluated: {doubt}.')
        ruling = Ruling(version=version, then=rule.then, rule=rule.name, notes=tuple(notes))
        if rule.then == "ask":
            is_clear = not (doubt or may_be_rejected or was_held_back)
            if doubt:
                rule = _no_laxer(rule, findings, present.source(action.source_id).policy.required_approvals)
            return _asking(action, rule, ruling, present, may_grant=rule.grants and is_clear)
        if doubt:
            may_be_rejected |= rule.then == "reject"
        elif was_held_back or action.content.interaction is None:
            continue
        elif rule.then == "reject":
            return Routing(ruling=ruling, reason=rule.reason)
        else:
            name = f"{action.source_id}/{action.environment}/limit/{rule.name}"
            why_not = "an earlier rule might reject it" if may_be_rejected else _why_people_must(action)
            if not why_not and rule.limit and uses_of(name) >= rule.limit.uses:
                why_not = f"its limit of {rule.limit.written} is used up"
            if not why_not:
                use = (name, present.now_ms + rule.limit.span_ms) if rule.limit else None
                return Routing(ruling=ruling, reason=rule.reason, use=use)
            notes.append(f'The rule "{rule.name}" would approve this, but {why_not}.')
            was_held_back = True
    return Routing(ruling=Ruling(version=version, then="ask", notes=tuple(notes)))


def may_grant(action: ActionRecord, present: Present) -> bool:
    """Whether one person's approval of this may stand for others of its kind, or theirs for this."""
    return bool(
        action.routing
        and action.routing.may_grant
        and action.content.decision_class
        and not _why_people_must(action)
        and approvals_needed(action, present.source(action.source_id).policy) == 1
    )


def may_give_grant(person: Person, action: ActionRecord, present: Present) -> bool:
    """Only someone who could approve the next such request too, at once and in their own right."""
    return (
        may_grant(action, present)
        and not (action.amended or is_escalated(person, action))
        and free_seat(person, action, present.source(action.source_id).policy) is person
    )


def under_grant(action: ActionRecord, grants: Sequence[GrantRecord], present: Present) -> Routing | None:
    routing = action.routing
    assert routing
    kind = (
        action.environment,
        action.content.decision_class,
        action.run_id,
        routing.ruling.rule,
        routing.ruling.version,
    )
    for grant in grants:
        its_kind = grant.environment, grant.decision_class, grant.run_id, grant.rule, grant.rules_version
        if its_kind == kind and still_counts(grant.by.id or "", action, present):
            ruling = replace(routing.ruling, then="approve", grant_id=grant.id)
            return replace(routing, ruling=ruling, granted_by=grant.by, use=(grant.id, grant.expires_at_ms))
    return None


def grant_given_with(action: ActionRecord) -> GrantRecord | None:
    closing, routing = action.closing, action.routing
    if not (closing and closing.grant_until_ms and routing):
        return None
    return GrantRecord(
        id=action.child_id("grt", 1),
        source_id=action.source_id,
        environment=action.environment,
        decision_class=action.content.decision_class or "",
        run_id=action.run_id,
        rule=routing.ruling.rule or "",
        rules_version=routing.ruling.version,
        by=closing.by,
        action_id=action.id,
        expires_at_ms=closing.grant_until_ms,
    )


def escalate(action: ActionRecord, routing: Routing, now_ms: int) -> Change:
    routing = _escalated(routing, now_ms)
    return step(action, "action.escalated", SYSTEM, now_ms, {"to": list(routing.escalated)}, routing=routing)


def _why_people_must(action: ActionRecord) -> str | None:
    if named_people(action) or action.content.approval_policy:
        return "the request asks for people"
    return None if approval(action.content) else "the question has no plain yes"


def _no_laxer(rule: Rule, later: Iterable[Finding], by_policy: int) -> Rule:
    """Or an asker could choose the rule for small sums, by sending a large one as text."""
    needed = [rule.approvals or by_policy]
    for other, doubt in later:
        if other.then == "ask":
            needed.append(other.approvals or by_policy)
        if not doubt:
            break
    else:
        needed.append(by_policy)
    return replace(rule, approvals=max(needed)) if max(needed) > needed[0] else rule


def _asking(
    action: ActionRecord, rule: Rule, ruling: Ruling, present: Present, *, may_grant: bool
) -> Routing:
    def ids(names: Iterable[str]) -> tuple[str, ...]:
        # Someone who is not found still takes up a place, so that the list stays closed to everyone else.
        known = {person.email: person.id for person in present.people()}
        return tuple(name if name.startswith(GROUP) else known.get(name, "") for name in names)

    routing = Routing(
        ruling=ruling,
        reason=rule.reason,
        reviewers=rule.reviewers and ids(rule.reviewers),
        approvals=rule.approvals,
        # From when it was first asked, so that a question which keeps changing is escalated too.
        escalations=tuple((action.created_at_ms + after_ms, ids(to)) for after_ms, to in rule.escalations),
        may_grant=may_grant,
    )
    return _escalated(routing, present.now_ms)


def _escalated(routing: Routing, now_ms: int) -> Routing:
    added = [name for at_ms, names in routing.escalations if at_ms <= now_ms for name in names]
    to_come = tuple(one for one in routing.escalations if one[0] > now_ms)
    return replace(routing, escalated=(*routing.escalated, *added), escalations=to_come)
