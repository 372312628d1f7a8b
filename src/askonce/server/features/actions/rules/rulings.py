"""What a Source's rules mean for one Action. The first rule that matches decides.

A value that cannot be read never makes a request's path easier. An `approve` rule in doubt is skipped. Of the
others that might be the first to match, the strictest applies; where none is, the request is rejected.

A `reject` rule about a field that is merely absent rejects nothing, since that is ordinary: an optional
argument, or another kind of request. It keeps later rules and grants from approving.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from askonce.protocol.approval import approval
from askonce.protocol.fields import Environment, RuleEffect, from_ms
from askonce.protocol.responses import Actor, Ruling
from askonce.protocol.sources import SourcePolicy
from askonce.server.core.callers import GROUP, SYSTEM, Person
from askonce.server.features.actions.rules.present import Present
from askonce.server.features.actions.rules.reviewers import free_seat, is_among, is_escalated, named_people
from askonce.server.features.actions.rules.signing import needs_passkey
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
    require_passkey: bool = False


class Doubt(NamedTuple):
    why: str
    #: Only for want of a field, and not because of a value that the asker sent.
    is_absent: bool = False


class Finding(NamedTuple):
    rule: Rule
    #: Why its condition could not be evaluated. Otherwise it holds.
    doubt: Doubt | None


#: What applies when no rule does.
_POLICY = Finding(Rule(name="", then="ask"), None)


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
    source = present.source(action.source_id)
    if action.routing:  # What an earlier ruling demanded is no part of the request.
        action = replace(action, routing=None)
    possible, notes, is_clear = _might_apply(action, findings, uses_of, source.policy)
    rule, doubt = possible[0]

    def ruled(then: RuleEffect, rule: Rule) -> Ruling:
        return Ruling(version=source.rules_version, then=then, rule=rule.name or None, notes=tuple(notes))

    if rule.then == "approve":
        use = (_limit_name(action, rule), present.now_ms + rule.limit.span_ms) if rule.limit else None
        return Routing(ruling=ruled("approve", rule), reason=rule.reason, use=use)
    if rule.then == "reject":
        return Routing(ruling=ruled("reject", rule), reason=_unreadable(doubt) if doubt else rule.reason)
    if doubt:
        if strictest := _strictest(possible, action, present):
            rule = strictest
        elif action.content.interaction:  # Or leaving a value out would be a way to choose the reviewers.
            notes.append("The rules that might apply ask different people, so nobody could decide it.")
            return Routing(ruling=ruled("reject", rule), reason=_unreadable(doubt))
    return _asking(
        action, rule, ruled("ask", rule), present, may_grant=rule.grants and is_clear and not doubt
    )


def may_grant(action: ActionRecord, present: Present) -> bool:
    """Whether one person's approval of this may stand for others of its kind, or theirs for this."""
    return bool(
        action.routing
        and action.routing.may_grant
        and action.content.decision_class
        and not _why_people_must(action, present.source(action.source_id).policy)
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


def _might_apply(
    action: ActionRecord, findings: Iterator[Finding], uses_of: Callable[[str], int], policy: SourcePolicy
) -> tuple[list[Finding], list[str], bool]:
    """The one rule that approves or rejects, or else each `ask` rule that might be the first to match.

    With them come the ruling's notes, and whether the way was clear: no rule that might reject was passed
    over, and none that would approve was held back.
    """
    asking: list[Finding] = []
    notes: list[str] = []
    is_clear, rules_may_decide = True, action.content.interaction is not None
    for finding in chain(findings, [_POLICY]):
        rule, doubt = finding
        if doubt:
            notes.append(f'The rule "{rule.name}" could not be evaluated: {doubt.why}.')
        if rule.then == "ask":
            asking.append(finding)
            if not doubt:
                break
        elif not rules_may_decide or (doubt and rule.then == "approve"):
            continue
        elif doubt and doubt.is_absent:
            is_clear = False
        elif rule.then == "reject":
            return [finding], notes, is_clear
        elif why_not := _why_held_back(action, rule, uses_of, policy, may_be_rejected=not is_clear):
            notes.append(f'The rule "{rule.name}" would approve this, but {why_not}.')
            is_clear = rules_may_decide = False  # No later rule rejects either: people are asked instead.
        else:
            return asking or [finding], notes, is_clear
    return asking, notes, is_clear


def _why_held_back(
    action: ActionRecord,
    rule: Rule,
    uses_of: Callable[[str], int],
    policy: SourcePolicy,
    *,
    may_be_rejected: bool,
) -> str | None:
    if may_be_rejected:
        return "an earlier rule might reject it"
    if why := _why_people_must(action, policy):
        return why
    if rule.limit and uses_of(_limit_name(action, rule)) >= rule.limit.uses:
        return f"its limit of {rule.limit.written} is used up"
    return None


def _limit_name(action: ActionRecord, rule: Rule) -> str:
    return f"{action.source_id}/{action.environment}/limit/{rule.name}"


def _why_people_must(action: ActionRecord, policy: SourcePolicy) -> str | None:
    if needs_passkey(action, policy):
        return "it needs a passkey"
    if named_people(action) or action.content.approval_policy:
        return "the request asks for people"
    return None if approval(action.content) else "the question has no plain yes"


def _unreadable(doubt: Doubt) -> str:
    return f"It could not be evaluated, since {doubt.why}. A corrected request may be sent"


def _strictest(possible: Sequence[Finding], action: ActionRecord, present: Present) -> Rule | None:
    """The first that never asks anyone whom another would not, with the most that any of them demands."""
    rules, policy = [one.rule for one in possible], present.source(action.source_id).policy
    people = [person for person in present.people() if person.can_decide]

    @cache
    def circle(rule: Rule, after_ms: int) -> frozenset[str]:
        added = (name for at_ms, names in rule.escalations if at_ms <= after_ms for name in names)
        names = {*(rule.reviewers or policy.reviewer_user_ids), *added}
        return frozenset(person.id for person in people if not names or is_among(person, names))

    needed = max(rule.approvals or policy.required_approvals for rule in rules)
    for rule in rules:
        moments = [0, *(after_ms for after_ms, _ in rule.escalations)]
        if all(circle(rule, at_ms) <= circle(other, at_ms) for other in rules for at_ms in moments):
            strictest = replace(rule, require_passkey=any(other.require_passkey for other in rules))
            if needed == (rule.approvals or policy.required_approvals):
                return strictest
            return replace(strictest, approvals=needed) if len(circle(rule, 0)) >= needed else None
    return None


def _asking(
    action: ActionRecord, rule: Rule, ruling: Ruling, present: Present, *, may_grant: bool
) -> Routing:
    routing = Routing(
        ruling=ruling,
        reason=rule.reason,
        approvals=rule.approvals,
        require_passkey=rule.require_passkey,
        may_grant=may_grant,
    )
    if not rule.reviewers:
        return routing
    known = {person.email: person.id for person in present.people()}

    def ids(names: Iterable[str]) -> tuple[str, ...]:
        # Someone who is not found still takes up a place, so that the list stays closed to everyone else.
        return tuple(name if name.startswith(GROUP) else known.get(name, "") for name in names)

    # From when it was first asked, so that a question which keeps changing is escalated too.
    escalations = tuple((action.created_at_ms + after_ms, ids(to)) for after_ms, to in rule.escalations)
    routing = replace(routing, reviewers=ids(rule.reviewers), escalations=escalations)
    return _escalated(routing, present.now_ms)


def _escalated(routing: Routing, now_ms: int) -> Routing:
    added = [name for at_ms, names in routing.escalations if at_ms <= now_ms for name in names]
    to_come = tuple(one for one in routing.escalations if one[0] > now_ms)
    return replace(routing, escalated=(*routing.escalated, *added), escalations=to_come)
