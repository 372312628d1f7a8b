"""Reading, trying and setting a Source's rules."""

import asyncio
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Container
from functools import partial

from askonce.db import Connection
from askonce.extras import MissingExtraError
from askonce.protocol.errors import Code, Refusal, invalid
from askonce.protocol.rules import Rules, RulesQuery, SetRules, Trial, TriedAction, TryRules
from askonce.server.core import directory
from askonce.server.core.callers import ADMINS, AUDITORS, GROUP, OPERATOR, Caller
from askonce.server.core.commit import Commit, Wanted
from askonce.server.core.context import Context, allow
from askonce.server.core.lookups import Lookups
from askonce.server.core.replies import Reply
from askonce.server.core.service import Service
from askonce.server.features.actions import foresight
from askonce.server.features.actions.records import ACTIONS, follow_new_rules
from askonce.server.features.actions.rulebook import store
from askonce.server.features.actions.rulebook.parsing import Rulebook, as_stored
from askonce.server.features.actions.rules import rulings
from askonce.server.features.actions.store import actions
from askonce.server.features.sources.operations import require

_AT_ONCE = 50
_OPEN = """
    SELECT id FROM actions WHERE source_id = ? AND environment = ? AND status = 'open' AND id > ?
    ORDER BY id LIMIT ?
"""
_LATEST = " UNION ALL ".join(
    f"SELECT id FROM (SELECT id FROM actions WHERE source_id = ? AND environment = ? AND status = '{status}'"
    " ORDER BY id DESC LIMIT ?) AS latest"
    for status in ("open", "resolved", "cancelled", "expired")
)


@allow(AUDITORS)
async def get(context: Context[Caller], source_id: str, query: RulesQuery) -> Rules:
    """Read a Source's rules, now or at an earlier version."""

    def read(db: Connection, caller: Caller) -> Rules:
        source = require(db, source_id)
        version = source.rules_version if query.version is None else query.version
        if (text := store.text_of(db, source.id, version)) is None:
            raise Refusal(Code.NOT_FOUND, f"The rules of {source.name} have no version {version}.")
        versions = store.versions(db, source.id)
        return Rules(
            source_id=source.id, source_name=source.name, version=version, text=text, versions=versions
        )

    return await context.read(read)


@allow(ADMINS)
async def put(context: Context[Caller], source_id: str, body: SetRules) -> Reply[Rules]:
    """Replace a Source's rules. They then hold for its open Actions and unspent approvals too."""
    text = as_stored(body.text)
    rulebook = await _compiled(text)

    def run(commit: Commit, caller: Caller) -> Reply[Rules]:
        source = require(commit.db, source_id)
        version = source.rules_version
        if text != store.text_of(commit.db, source.id, version):
            if body.based_on not in (None, version):
                problem = f"Someone has saved version {version} meanwhile. Read it, and then save again."
                raise Refusal(Code.INVALID_STATE, problem, field="text")
            _require_known_people(rulebook, commit)
            version = store.add(commit.db, source, text, rulebook, caller.actor, commit.now_ms)
            commit.log(
                caller,
                "rules.set",
                {"source_id": source.id, "name": source.name, "version": version, "text": text},
            )
        return Reply.of(Rules(source_id=source.id, source_name=source.name, version=version, text=text))

    reply = await context.transact(run)
    await _apply_to_asked(context.service, reply.read(Rules).source_id)
    return reply


@allow(ADMINS)
async def warnings(context: Context[Caller], source_id: str) -> list[str]:
    """What an admin should know of the rules that are in force."""
    settings = context.service.settings
    return await context.read(lambda db, _: foresight.without_passkeys(db, settings, require(db, source_id)))


@allow(ADMINS)
async def try_out(context: Context[Caller], source_id: str, body: TryRules) -> Trial:
    """Show what a draft would have done to a Source's latest Actions. Nothing changes."""
    rulebook = await _compiled(as_stored(body.text))

    def read(db: Connection, caller: Caller) -> Trial:
        source, then = require(db, source_id), Lookups(db)
        _require_known_people(rulebook, then)
        latest = db.execute(
            f"{_LATEST} ORDER BY id DESC LIMIT ?", *[source.id, body.environment, body.limit] * 4, body.limit
        )
        ends_ms: defaultdict[str, list[int]] = defaultdict(list)
        tried = []
        for (action_id,) in reversed(latest):
            if (action := actions.get(db, action_id)) is None or action.is_raised:
                continue
            then.now_ms = action.created_at_ms
            findings = rulebook.findings(rulings.facts(action, then.now_ms))
            routing = rulings.route(
                action,
                findings,
                lambda name: len(ends_ms[name]) - bisect_right(ends_ms[name], then.now_ms),
                then,
            )
            if routing.use:
                ends_ms[routing.use[0]].append(routing.use[1])
            ruling = routing.ruling
            tried.append(
                TriedAction(
                    action_id=action.id,
                    title=action.content.title,
                    verdict=action.verdict,
                    then=ruling.then,
                    rule=ruling.rule,
                    notes=list(ruling.notes),
                )
            )
        used = {one.rule for one in tried}
        return Trial(
            actions=tried[::-1], unused=[rule.name for rule in rulebook.rules if rule.name not in used]
        )

    return await context.read(read)


def require_runnable(service: Service) -> None:
    """Without the extra, a Source that has rules could ask nothing. This also compiles them all."""
    service.database.read(
        lambda db: [store.rulebook_of(db, one) for one in directory.sources(db) if one.rules_digest]
    )


async def _compiled(text: str) -> Rulebook:
    try:
        rulebook = await asyncio.to_thread(Rulebook, text)
    except MissingExtraError as error:
        raise Refusal(Code.INVALID_STATE, str(error)) from None
    await asyncio.to_thread(rulebook.require_reachable)
    return rulebook


def _require_known_people(rulebook: Rulebook, lookups: Lookups) -> None:
    active = [person for person in lookups.people() if person.can_decide]
    known: defaultdict[str, set[str]] = defaultdict(set)
    for person in active:
        for name in (person.email, *person.groups):
            known[name].add(person.id)
    for number, rule in enumerate(rulebook.rules):
        named = [("reviewers", name) for name in rule.reviewers]
        named += [("escalate", name) for _, to in rule.escalations for name in to]
        for field, name in named:
            if name not in known:
                raise rulebook.fault(number, rule.name, invalid(field, _why_unknown(name, known)))
        reviewers = {person_id for name in rule.reviewers for person_id in known[name]} or active
        if len(reviewers) < (rule.approvals or 0):
            raise rulebook.fault(
                number, rule.name, invalid("approvals", f"is more than the {len(reviewers)} who may approve.")
            )


def _why_unknown(name: str, known: Container[str]) -> str:
    if name.startswith(GROUP):
        command = f"askonce admin add-group {name.removeprefix(GROUP)} EMAIL"
        return f"{name} has no active member; add one under Admin, Groups, or make it with `{command}`."
    if GROUP + name in known:
        return f"{name} is a group; write {GROUP}{name}."
    return f"{name} is not an active person here."


async def _apply_to_asked(service: Service, source_id: str) -> None:
    """So that lists and gates are right. A decision or a claim does the same for any that this misses."""
    context = Context(service, OPERATOR)

    def run(action_id: str, commit: Commit, caller: Caller) -> Reply[None]:
        if action := commit.get(ACTIONS, action_id):
            follow_new_rules(commit, action)
        return Reply.of(None)

    async def apply(action_ids: list[str]) -> None:
        await asyncio.gather(*(context.change(partial(run, one), Wanted(ACTIONS, one)) for one in action_ids))

    unclaimed = await service.read(lambda db: actions.unclaimed(db, source_id))
    for start in range(0, len(unclaimed), _AT_ONCE):
        await apply(unclaimed[start : start + _AT_ONCE])
    for environment in ("live", "test"):
        after = ""
        while page := await service.read(partial(_open_after, source_id, environment, after)):
            await apply(page)
            after = page[-1]


def _open_after(source_id: str, environment: str, after: str, db: Connection) -> list[str]:
    return [action_id for (action_id,) in db.execute(_OPEN, source_id, environment, after, _AT_ONCE)]
