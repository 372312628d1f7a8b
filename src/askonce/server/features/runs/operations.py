"""Starting, reporting on and reading Runs."""

from collections.abc import Awaitable, Callable

from askonce.db import Connection
from askonce.protocol.errors import invalid
from askonce.protocol.responses import Page
from askonce.protocol.runs import CompleteRun, ReportProgress, Run, RunQuery, StartRun
from askonce.server.core.callers import SOURCES, SourceCaller
from askonce.server.core.commit import Commit, Wanted
from askonce.server.core.context import Context, allow
from askonce.server.core.replies import Reply
from askonce.server.features.runs import rules, store
from askonce.server.features.runs.records import RUNS, is_run_id, new_run, stage
from askonce.server.features.runs.rules import RunRecord, require_visible, run_view


@allow(SOURCES)
async def start(context: Context[SourceCaller], body: StartRun) -> Reply[Run]:
    """Start a Run.

    201 the first time. The same request again gives the Run as it now stands, with 200.
    """
    if is_run_id(body.external_id):
        raise invalid("external_id", "has the form of a Run's own id; choose another.")
    name = rules.scoped_name(context.caller.source.id, context.caller.environment, body.external_id)

    def run(commit: Commit, caller: SourceCaller) -> Reply[Run]:
        if (known := commit.holder(RUNS, name)) is None:
            commit.meter.require_room()
        before = known or new_run(commit, caller.source.id, caller.environment, body.external_id)
        after = stage(commit, known, rules.start(before, body, commit.now_ms))
        return _reply(commit, after, 200 if before.start_digest else 201)

    return await context.change(run, Wanted(RUNS, name=name))


@allow(SOURCES)
async def report_progress(context: Context[SourceCaller], run_id: str, body: ReportProgress) -> Reply[Run]:
    """Say where a Run has got to. A new status, stage or checkpoint ends a stall."""
    return await _apply(context, run_id, lambda run, now_ms: rules.progress(run, body, now_ms))


@allow(SOURCES)
async def complete(context: Context[SourceCaller], run_id: str, body: CompleteRun) -> Reply[Run]:
    """End a Run. Its open questions stay open."""
    return await _apply(context, run_id, lambda run, now_ms: rules.complete(run, body, now_ms))


@allow(SOURCES)
async def get(context: Context[SourceCaller], run_id: str) -> Run:
    """Read a Run."""

    def read(db: Connection, caller: SourceCaller) -> Run:
        run = require_visible(caller, store.get(db, run_id))
        return run_view(run, store.tallies(db, [run.id])[run.id], context.service.settings.public_url)

    return await context.read(read)


@allow(SOURCES)
async def list_own(context: Context[SourceCaller], query: RunQuery) -> Page[Run]:
    """List this Source's Runs, newest first."""

    def read(db: Connection, caller: SourceCaller) -> Page[Run]:
        if query.external_id:
            name = rules.scoped_name(caller.source.id, caller.environment, query.external_id)
            found = [run for one in store.ids_by_name(db, [name]).values() if (run := store.get(db, one))]
        else:
            found = store.newest(db, caller.environment, caller.source.id, query.cursor, query.limit + 1)
        tallies = store.tallies(db, [run.id for run in found])
        url = context.service.settings.public_url
        shown = [run_view(run, tallies[run.id], url) for run in found[: query.limit]]
        return Page(shown, shown[-1].id if len(found) > query.limit else None)

    return await context.read(read)


def _apply(
    context: Context[SourceCaller], run_id: str, rule: Callable[[RunRecord, int], RunRecord]
) -> Awaitable[Reply[Run]]:
    def run(commit: Commit, caller: SourceCaller) -> Reply[Run]:
        before = require_visible(caller, commit.get(RUNS, run_id))
        return _reply(commit, stage(commit, before, rule(before, commit.now_ms)))

    return context.change(run, Wanted(RUNS, run_id))


def _reply(commit: Commit, run: RunRecord, status: int = 200) -> Reply[Run]:
    tally = commit.once(store.tallies, (run.id,))[run.id]
    return Reply.of(run_view(run, tally, commit.settings.public_url), status, about=run.id)
