"""Asking for a piece of work under its key, and looking at how it stands."""

import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial

from askonce.db import Connection
from askonce.protocol.downstream import downstream_key
from askonce.protocol.errors import Code, Refusal, invalid
from askonce.protocol.fields import Environment
from askonce.protocol.requests import AskGate, Claim, GateQuery
from askonce.protocol.responses import GateStatus
from askonce.server.core import directory
from askonce.server.core.callers import OPERATOR, PEOPLE, SOURCES, Caller, SourceCaller
from askonce.server.core.commit import Commit
from askonce.server.core.context import Context, allow
from askonce.server.core.lookups import Lookups
from askonce.server.core.replies import Reply
from askonce.server.core.service import Service
from askonce.server.features.actions import gate_records
from askonce.server.features.actions.operations.actions import check_request, take_execution
from askonce.server.features.actions.operations.reading import question_watcher
from askonce.server.features.actions.records import ACTIONS, latest
from askonce.server.features.actions.rules import execution, gate_views
from askonce.server.features.actions.rules import gates as rules
from askonce.server.features.actions.rules.gates import GateAttempt, GateRecord, Standing, gate_name
from askonce.server.features.actions.rules.reviewers import may_see_source, require_visible
from askonce.server.features.actions.rules.state import ActionRecord
from askonce.server.features.actions.rules.views import action_view, review_url
from askonce.server.features.actions.store import actions, waiters
from askonce.server.features.actions.store import gates as store


@allow(SOURCES)
async def ask(context: Context[SourceCaller], body: AskGate) -> Reply[GateStatus]:
    """Ask for an approval of the work that `gate.key` names.

    201 if that asked people; otherwise 200, and the gate as it stands. Nothing is spent, unless
    `claim` asks for that. By default the question is approve or reject, and expires in 7 days.
    """
    if (gate := body.gate) is None:
        raise invalid("gate", 'is required; name the piece of work, as in {"key": "deploy-42"}.')
    settings, request = context.service.settings, rules.with_defaults(body)
    check_request(request, settings)

    def run(commit: Commit, caller: SourceCaller) -> Reply[GateStatus]:
        standing, action, change = gate_records.ask(commit, request, caller, needs_a_yes=True)
        scope, is_claimed = (caller.source.id, caller.environment), False
        # An earlier attempt that answers for this one is done, so `standing` is this request's own.
        if action and (worker := body.claim) and standing.state in ("approved", "running", "outcome_unknown"):
            # The answer carries any amendment, so this worker has seen it.
            claim = Claim(
                action.content_fingerprint, worker.worker_id, None, worker.lease_seconds, action.fingerprint
            )
            with suppress(Refusal):  # The gate's state says why.
                is_claimed = bool(take_execution(commit, action, claim, caller))
            action = latest(commit, action)
        ahead = gate_records.ahead_of(commit, action) if action else []
        status = _status(commit, caller, settings.public_url, scope, gate.key, standing, action, ahead)
        status.is_claimed = is_claimed
        return Reply.of(status, 201 if change else 200)

    return await context.change(run, *gate_records.wanted(request, context.caller))


@allow(SOURCES | PEOPLE)
async def get(context: Context[Caller], query: GateQuery) -> GateStatus:
    """Look at a gate without asking anything.

    With `wait_seconds`, the answer is held while it stays pending, or waits behind the same Action.
    """
    service = context.service
    answer_by = time.monotonic() + query.wait_seconds

    def read(db: Connection, caller: Caller) -> GateStatus:
        lookups = Lookups(db)
        scope, gate = _find(db, caller, query)
        find = cache(partial(actions.get, db))
        if (standing := rules.furthest(rules.standings(gate, find, lookups), query.attempt)) is None:
            raise Refusal(Code.NOT_FOUND, f"The key {query.key!r} has no attempt {query.attempt}.")
        attempt = standing.attempt
        if action := find(attempt.action_id):
            require_visible(caller, action, lookups)
        action = rules.asks_for(action, gate.id, attempt.number)
        ahead, public_url = store.ahead_of(db, action) if action else [], service.settings.public_url
        return _status(lookups, caller, public_url, scope, query.key, standing, action, ahead)

    def awaited(status: GateStatus) -> str | None:
        if status.action and status.state == "pending":
            return None if has_new_question(status.action.pending_questions) else status.action.id
        return status.waiting_behind

    has_new_question = question_watcher(query.questions_seen)
    status = await context.read(read)
    topic = awaited(status)
    while (
        topic and awaited(status) == topic and time.monotonic() < answer_by and not service.signals.draining
    ):
        with service.signals.subscribe(topic) as subscription:
            if awaited(status := await context.read(read)) == topic:
                await subscription.wait(answer_by - time.monotonic())
                status = await context.read(read)
    return status


async def note_waiters(service: Service) -> float:
    """So that any server's page can say when nobody waits for an answer any more."""
    topics = service.signals.topics(onlookers=False)
    awaited = [topic for topic in topics if topic.startswith(f"{ACTIONS.id_prefix}_")]

    def run(commit: Commit, caller: Caller) -> Reply[None]:
        waiters.note(commit.db, awaited, commit.now_ms)
        return Reply.of(None)

    if awaited:
        await Context(service, OPERATOR).transact(run, lock="waiters")
    return waiters.NOTE_EVERY_SECONDS


def _find(db: Connection, caller: Caller, query: GateQuery) -> tuple[tuple[str, Environment], GateRecord]:
    if isinstance(caller, SourceCaller):
        scopes = [(caller.source.id, caller.environment)]
    else:
        named = query.source and query.source.casefold()
        sources = [one for one in directory.sources(db) if named in (None, one.id, one.name.casefold())]
        scopes = [
            (source.id, query.environment) for source in sources if may_see_source(caller, source.policy)
        ]
    by_name = {gate_name(*scope, query.key): scope for scope in scopes}
    found = list(store.load(db, by_name, ())())
    if len(found) > 1:
        raise invalid("source", f"several Sources have a gate {query.key!r}; name one.")
    if not found:
        raise Refusal(Code.NOT_FOUND, f"Nothing has been asked under the key {query.key!r}.")
    return by_name[found[0].id], found[0]


def _overtaken_by(db: Connection, name: str, attempt: GateAttempt) -> str:
    newest = store.newest(db, attempt.line, name) if attempt.line else ""
    return newest if newest > attempt.action_id else ""


def _status(
    lookups: Lookups,
    caller: Caller,
    public_url: str,
    scope: tuple[str, Environment],
    key: str,
    standing: Standing,
    action: ActionRecord | None,
    ahead: Sequence[ActionRecord],
) -> GateStatus:
    view = action_view(action, caller, public_url, lookups) if action else None
    standing = Standing(standing.attempt, view.state) if view else standing
    overtaken_by = partial(_overtaken_by, lookups.db, gate_name(*scope, key), standing.attempt)
    status = GateStatus(
        key=key,
        attempt=standing.attempt.number,
        state=standing.state,
        message=gate_views.message(standing, view, overtaken_by),
        downstream_key=downstream_key(*scope, key),
        action=view,
    )
    if standing.state == "approved" and (blocker := execution.blocking(ahead)):
        status.waiting_behind = blocker.id
        status.message = f"{execution.describe_wait(blocker)} See {review_url(public_url, blocker.id)}"
    return status
