"""How jobs report: to a secret URL, or by name with their Source's key."""

from msgspec.structs import replace
from starlette.responses import Response

from askonce.protocol.errors import Code, Refusal
from askonce.protocol.watches import Heartbeat, Watch, WatchSettings, last_output
from askonce.server.core.callers import EVERYONE, SOURCES, Caller, SourceCaller
from askonce.server.core.commit import Commit, Wanted
from askonce.server.core.context import Context, allow
from askonce.server.core.ids import new_id
from askonce.server.core.replies import Reply
from askonce.server.features.watches import tokens
from askonce.server.features.watches.records import WATCHES, stage
from askonce.server.features.watches.rules import plans, steps
from askonce.server.features.watches.rules.state import WatchChange, scoped_name
from askonce.server.features.watches.rules.steps import Report
from askonce.server.features.watches.rules.views import watch_view

_REPORTS = {
    "start": Report("start"),
    "success": Report("success"),
    "fail": Report("fail"),
    **{str(status): Report("fail" if status else "success", status) for status in range(256)},
}
_HEARD = Reply.of(None)


@allow(SOURCES)
async def report(context: Context[SourceCaller], body: Heartbeat) -> Reply[Watch]:
    """Report on a job by its Watch's name.

    The Watch is made if there is none (201), and takes the `settings` that are given.
    """
    name = scoped_name(context.caller.environment, context.caller.source.id, body.name)
    heard = Report(body.signal, body.exit_status, last_output(body.output.encode()), body.run_key)

    def run(commit: Commit, caller: SourceCaller) -> Reply[Watch]:
        known, now_ms = commit.holder(WATCHES, name), commit.now_ms
        plan = known.plan if known else plans.Plan(plans.tidy_name(body.name))
        plan = plans.revised(plan, body.settings or WatchSettings(), now_ms, body.machine_timezone)
        if known:
            watch = steps.replan(known, plan, now_ms).after
        else:
            commit.meter.require_room()
            watch = steps.create(new_id("wat", now_ms), caller.source.id, caller.environment, plan, now_ms)
            commit.stage(WATCHES, WatchChange(watch, is_new=True))
        watch = stage(commit, watch, steps.hear(watch, heard, now_ms))
        view = watch_view(watch, commit.settings.public_url, now_ms)
        return Reply.of(view, 200 if known else 201, about=watch.id)

    return await context.change(run, Wanted(WATCHES, name=name))


@allow(EVERYONE)
async def ping(context: Context[Caller], token: str, body: bytes) -> Response:
    """Say that a job has succeeded. The body, if any, is its output."""
    return await _hear(context, token, "success", body)


@allow(EVERYONE)
async def send_signal(context: Context[Caller], token: str, signal: str, body: bytes) -> Response:
    """Send `start`, `success`, `fail`, or an exit status from 0 to 255. The body, if any, is the output."""
    return await _hear(context, token, signal, body)


@allow(EVERYONE)
async def ping_by_get(context: Context[Caller], token: str) -> Response:
    """Say that a job has succeeded, if its Watch's `signal_method` is `any`."""
    return await _hear(context, token, "success", b"", is_get=True)


@allow(EVERYONE)
async def send_signal_by_get(context: Context[Caller], token: str, signal: str) -> Response:
    """Send a signal, if the Watch's `signal_method` is `any`."""
    return await _hear(context, token, signal, b"", is_get=True)


async def _hear(
    context: Context[Caller], token: str, signal: str, output: bytes, is_get: bool = False
) -> Response:
    if not (watch_id := tokens.watch_id_in(token)):
        raise _unknown_token()
    if not (known := _REPORTS.get(signal.lower())):
        raise Refusal(Code.NOT_FOUND, "A signal is start, success, fail, or an exit status from 0 to 255.")
    heard = replace(known, output=last_output(output)) if output else known

    def run(commit: Commit, caller: Caller) -> Reply[None]:
        watch = commit.get(WATCHES, watch_id)
        if watch is None or not tokens.opens(token, watch):
            raise _unknown_token()
        if is_get and watch.plan.signal_method == "post":  # A chat's link preview must not pass for the job.
            raise Refusal(
                Code.METHOD_NOT_ALLOWED, "Send a POST, or set this Watch's `signal_method` to `any`."
            )
        stage(commit, watch, steps.hear(watch, heard, commit.now_ms))
        return _HEARD

    await context.change(run, Wanted(WATCHES, watch_id))
    return Response(status_code=204, headers={"cache-control": "no-store"} if is_get else None)


def _unknown_token() -> Refusal:
    return Refusal(Code.NOT_FOUND, "No Watch has this heartbeat URL. It may have been rotated or archived.")
