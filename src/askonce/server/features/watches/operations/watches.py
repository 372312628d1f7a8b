"""Making, reading and changing Watches. A Source does so through the API, and people through the pages."""

from collections.abc import Awaitable, Callable

from msgspec.structs import replace
from starlette.responses import Response

from askonce.db import Connection
from askonce.protocol.errors import Code, Refusal, invalid
from askonce.protocol.responses import Page
from askonce.protocol.watches import CreateWatch, UpdateWatch, Watch, WatchQuery, WatchRun
from askonce.server.core import directory
from askonce.server.core.callers import ADMINS, REVIEWERS, SOURCES, Caller, SourceCaller
from askonce.server.core.commit import Commit, Wanted
from askonce.server.core.context import Context, allow
from askonce.server.core.ids import new_id
from askonce.server.core.replies import Reply
from askonce.server.features.watches import store, tokens
from askonce.server.features.watches.records import WATCHES, stage
from askonce.server.features.watches.rules import plans, steps
from askonce.server.features.watches.rules.state import WatchChange, WatchRecord, may_silence, require_visible
from askonce.server.features.watches.rules.views import run_view, watch_view

_Step = Callable[[WatchRecord, str, int], WatchChange]


@allow(SOURCES | ADMINS)
async def create(context: Context[Caller], body: CreateWatch) -> Reply[Watch]:
    """Make a Watch. Only this answer holds its `heartbeat_url`."""

    def run(commit: Commit, caller: Caller) -> Reply[Watch]:
        if isinstance(caller, SourceCaller):
            source_id, environment = caller.source.id, caller.environment
        else:
            source_id, environment = body.source_id or "", "live"
        if body.source_id not in (None, "", source_id) or not directory.source(commit.db, source_id):
            raise invalid("source_id", "must be the id of the key's own Source.")
        commit.meter.require_room()
        plans.require_schedule(body)
        plan = plans.revised(plans.Plan(plans.tidy_name(body.name)), body, commit.now_ms)
        watch = steps.create(new_id("wat", commit.now_ms), source_id, environment, plan, commit.now_ms)
        _require_free_name(commit, watch)
        _log(commit, caller, "watch.created", watch)
        return _with_new_token(commit, WatchChange(watch, is_new=True), 201)

    return await context.transact(run, lock="watches")


@allow(SOURCES | ADMINS)
async def rotate_token(context: Context[Caller], watch_id: str) -> Reply[Watch]:
    """Give a Watch a new `heartbeat_url`. The old one stops working at once."""

    def run(commit: Commit, caller: Caller) -> Reply[Watch]:
        watch = _changeable(commit, watch_id, caller)
        _log(commit, caller, "watch.token_rotated", watch)
        return _with_new_token(commit, WatchChange(watch), 200)

    return await context.transact(run, lock="watches")


@allow(SOURCES | ADMINS)
async def update(context: Context[Caller], watch_id: str, body: UpdateWatch) -> Reply[Watch]:
    """Change a Watch's name or settings."""

    def run(commit: Commit, caller: Caller) -> Reply[Watch]:
        watch = _changeable(commit, watch_id, caller)
        plan = replace(watch.plan, name=plans.tidy_name(body.name or watch.plan.name))
        change = steps.replan(watch, plans.revised(plan, body, commit.now_ms), commit.now_ms)
        _require_free_name(commit, change.after)
        _log(commit, caller, "watch.updated", change.after)
        return _reply(commit, stage(commit, watch, change))

    return await context.transact(run, lock="watches")


@allow(SOURCES | REVIEWERS)
async def pause(context: Context[Caller], watch_id: str) -> Reply[Watch]:
    """Stop expecting the job, and close its incident. Its signals are still recorded."""
    return await _take(context, watch_id, steps.pause, "watch.paused")


@allow(SOURCES | REVIEWERS)
async def resume(context: Context[Caller], watch_id: str) -> Reply[Watch]:
    """Expect the job again, from its next time on."""
    return await _take(context, watch_id, steps.resume, "watch.resumed")


@allow(SOURCES | REVIEWERS)
async def skip(context: Context[Caller], watch_id: str) -> Reply[Watch]:
    """Close the Watch's incident, if it has one, and expect the job's next run."""
    return await _take(context, watch_id, steps.skip, "watch.skipped")


@allow(SOURCES | ADMINS)
async def archive(context: Context[Caller], watch_id: str) -> Response:
    """End a Watch for good. Its heartbeat URL stops working, and its name is free again."""

    def run(commit: Commit, caller: Caller) -> Reply[Watch]:
        watch = require_visible(caller, commit.get(WATCHES, watch_id))
        if not watch.archived_at_ms:
            _log(commit, caller, "watch.archived", watch)
            watch = stage(commit, watch, steps.archive(watch, _name_of(caller), commit.now_ms))
        return _reply(commit, watch)

    await context.transact(run, lock="watches")
    return Response(status_code=204)


@allow(SOURCES)
async def get(context: Context[Caller], watch_id: str) -> Watch:
    """Read a Watch."""

    def read(db: Connection, caller: Caller) -> Watch:
        watch = require_visible(caller, store.get(db, watch_id))
        return watch_view(watch, context.service.settings.public_url, db.now_ms())

    return await context.read(read)


@allow(SOURCES)
async def list_own(context: Context[SourceCaller], query: WatchQuery) -> Page[Watch]:
    """List this Source's Watches by name, but for the archived."""

    def read(db: Connection, caller: SourceCaller) -> Page[Watch]:
        if query.name:
            found = store.named(db, caller.environment, caller.source.id, query.name)
        else:
            found = store.of_source(
                db, caller.environment, caller.source.id, query.cursor or "", query.limit + 1
            )
        now_ms = db.now_ms()
        shown = [watch_view(one, context.service.settings.public_url, now_ms) for one in found[: query.limit]]
        return Page(shown, shown[-1].name if len(found) > query.limit else None)

    return await context.read(read)


@allow(SOURCES)
async def history(context: Context[Caller], watch_id: str) -> list[WatchRun]:
    """List a Watch's last hundred runs, newest first."""

    def read(db: Connection, caller: Caller) -> list[WatchRun]:
        watch = require_visible(caller, store.get(db, watch_id))
        return [run_view(entry) for entry in store.history(db, watch)]

    return await context.read(read)


def _take(context: Context[Caller], watch_id: str, step: _Step, logged_as: str) -> Awaitable[Reply[Watch]]:
    def run(commit: Commit, caller: Caller) -> Reply[Watch]:
        watch = _changeable(commit, watch_id, caller)
        _log(commit, caller, logged_as, watch)
        return _reply(commit, stage(commit, watch, step(watch, _name_of(caller), commit.now_ms)))

    return context.change(run, Wanted(WATCHES, watch_id))


def _changeable(commit: Commit, watch_id: str, caller: Caller) -> WatchRecord:
    watch = require_visible(caller, commit.get(WATCHES, watch_id))
    if not may_silence(caller, commit.source(watch.source_id).policy):
        raise Refusal(Code.FORBIDDEN, "You are not one of this Source's reviewers.")
    if watch.archived_at_ms:
        raise Refusal(Code.INVALID_STATE, "This Watch is archived, and that is final. Make a new one.")
    return watch


def _require_free_name(commit: Commit, watch: WatchRecord) -> None:
    holder = commit.holder(WATCHES, watch.held_name or "")
    if holder and holder.id != watch.id:
        message = f"This Source already has a Watch named “{holder.plan.name}”. Choose another name."
        raise Refusal(Code.ALREADY_EXISTS, message, field="name", watch_id=holder.id)


def _with_new_token(commit: Commit, change: WatchChange, status: int) -> Reply[Watch]:
    """Only within `transact`, which seals the reply that an idempotency key stores."""
    secret, token = tokens.issue(change.after.id, commit.now_ms)
    watch = replace(change.after, token=token, updated_at_ms=commit.now_ms)
    commit.stage(WATCHES, replace(change, after=watch))
    return Reply.of(
        watch_view(watch, commit.settings.public_url, commit.now_ms, secret), status, about=watch.id
    )


def _reply(commit: Commit, watch: WatchRecord) -> Reply[Watch]:
    return Reply.of(watch_view(watch, commit.settings.public_url, commit.now_ms), about=watch.id)


def _log(commit: Commit, caller: Caller, kind: str, watch: WatchRecord) -> None:
    if not isinstance(caller, SourceCaller):
        commit.log(
            caller, kind, {"watch_id": watch.id, "name": watch.plan.name, "source_id": watch.source_id}
        )


def _name_of(caller: Caller) -> str:
    return caller.actor.name or "askonce"
