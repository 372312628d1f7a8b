"""All that changes a Watch: its job's signals, the passing of time, and its owner."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from askonce.protocol.fields import Environment
from askonce.protocol.watches import RunResult, Signal
from askonce.server.core.outages import Outage
from askonce.server.features.watches.rules.plans import Plan
from askonce.server.features.watches.rules.schedules import TELLING_ARRIVALS
from askonce.server.features.watches.rules.state import Entry, OpenRun, WatchChange, WatchRecord

#: A Watch is often made before its job is deployed. One whose job never comes must not stay silent for good.
_SETTING_UP_MS = 24 * 3600 * 1000
_MOST_OPEN_RUNS = 20


class Report(Struct, frozen=True):
    signal: Signal
    exit_status: int | None = None
    output: str = ""
    run_key: str | None = None


def create(watch_id: str, source_id: str, environment: Environment, plan: Plan, now_ms: int) -> WatchRecord:
    watch = WatchRecord(
        id=watch_id,
        source_id=source_id,
        environment=environment,
        plan=plan,
        created_at_ms=now_ms,
        updated_at_ms=now_ms,
    )
    return replace(watch, expected_at_ms=_first_expected(watch, now_ms))


def replan(watch: WatchRecord, plan: Plan, now_ms: int) -> WatchChange:
    after = replace(watch, plan=plan, updated_at_ms=now_ms)
    if plan.schedule != watch.plan.schedule:
        after = replace(after, expected_at_ms=_first_expected(after, now_ms), arrivals_ms=())
    if plan != watch.plan:
        runs = (
            replace(run, deadline_ms=_deadline(after, run.started_at_ms)) if run.deadline_ms else run
            for run in after.open_runs
        )
        after = replace(after, open_runs=tuple(runs))
    return WatchChange(after, is_renamed=plan.name != watch.plan.name)


def hear(watch: WatchRecord, report: Report, now_ms: int) -> WatchChange:
    key = report.run_key
    if key and key == watch.last_ended_key:
        return WatchChange(watch)  # A repeat of the end, or a start that the end has overtaken.
    if report.signal != "start":
        return _end(watch, report, now_ms)
    if key and any(run.key == key for run in watch.open_runs):
        return WatchChange(watch)
    after = _arrive(watch, now_ms, last_started_at_ms=now_ms)
    runs = (*after.open_runs, OpenRun(after.run_count, now_ms, _deadline(after, now_ms), key))
    if len(runs) > _MOST_OPEN_RUNS:
        runs = (runs[0], *runs[2:])  # The oldest has the nearest deadline.
    return WatchChange(replace(after, open_runs=runs), Entry(after.run_count, "started", now_ms))


def _end(watch: WatchRecord, report: Report, now_ms: int) -> WatchChange:
    own = next((run for run in reversed(watch.open_runs) if run.key == report.run_key), None)
    has_failed = report.signal == "fail"
    changed: dict[str, Any] = {
        "last_failure_at_ms" if has_failed else "last_success_at_ms": now_ms,
        "trouble": "failed" if has_failed and not watch.is_paused else None,
        "skipped": "failed" if has_failed and watch.is_paused else None,
        "last_ended_key": report.run_key,
        "open_runs": _still_running(watch, own, report, now_ms),
    }
    if own:
        expected_at_ms, coming_ms = watch.expected_at_ms, watch.plan.schedule.next_after(now_ms)
        expected_at_ms = expected_at_ms and coming_ms and max(expected_at_ms, coming_ms)
        after = replace(watch, expected_at_ms=expected_at_ms, updated_at_ms=now_ms, **changed)
        number, at_ms, duration_ms = own.number, own.started_at_ms, now_ms - own.started_at_ms
    else:
        after = _arrive(watch, now_ms, **changed)
        number, at_ms, duration_ms = after.run_count, now_ms, None
    result: RunResult = "failed" if has_failed else "success"
    entry = Entry(number, result, at_ms, duration_ms, report.exit_status, report.output)
    return WatchChange(after, entry, "The job has run well again.")


def _still_running(
    watch: WatchRecord, own: OpenRun | None, report: Report, now_ms: int
) -> tuple[OpenRun, ...]:
    """An end stands for every run, unless runs can be told apart and each has a time limit of its own."""
    if not (report.run_key and watch.plan.max_runtime_seconds):
        return tuple(run for run in watch.open_runs if own and run.number > own.number)
    return tuple(run for run in watch.open_runs if run is not own and (run.deadline_ms or 0) > now_ms)


def _arrive(watch: WatchRecord, now_ms: int, **changed: Any) -> WatchRecord:
    """The first that is heard of a run."""
    return replace(
        watch,
        expected_at_ms=watch.plan.schedule.next_after_arrival(now_ms, watch.expected_at_ms),
        arrivals_ms=(*watch.arrivals_ms, now_ms)[-TELLING_ARRIVALS:],
        run_count=watch.run_count + 1,
        armed_at_ms=watch.armed_at_ms or now_ms,
        updated_at_ms=now_ms,
        **changed,
    )


def _deadline(watch: WatchRecord, started_at_ms: int) -> int | None:
    """With no limit of its own, a run may last until the next would be missed. So a killed one is noticed."""
    if seconds := watch.plan.max_runtime_seconds:
        return started_at_ms + seconds * 1000
    return watch.expected_at_ms and watch.expected_at_ms + watch.grace_ms


def fall_due(watch: WatchRecord, outage: Outage, now_ms: int) -> WatchChange:
    excused_until_ms = outage.excuses_until_ms(_awaited_since(watch), watch.grace_ms, watch.excused_until_ms)
    if excused_until_ms > now_ms:
        return WatchChange(replace(watch, excused_until_ms=excused_until_ms))
    if deadline_ms := watch.run_deadline_ms:
        run = next(run for run in watch.open_runs if run.deadline_ms == deadline_ms)
        after = replace(watch, trouble="timeout", updated_at_ms=now_ms)
        return WatchChange(after, Entry(run.number, "timeout", run.started_at_ms))
    after = replace(watch, trouble="missed", run_count=watch.run_count + 1, updated_at_ms=now_ms)
    return WatchChange(after, Entry(after.run_count, "missed", _awaited_since(watch)))


def _awaited_since(watch: WatchRecord) -> int:
    starts_ms = (run.started_at_ms for run in watch.open_runs if run.deadline_ms)
    return next(starts_ms, watch.expected_at_ms or 0)


def skip(watch: WatchRecord, by: str, now_ms: int) -> WatchChange:
    """Let the run that is missing, failed or overlong go, and expect the next."""
    if not watch.trouble:
        return WatchChange(watch)
    return WatchChange(_afresh(watch, now_ms, skipped=watch.trouble), reason=f"{by} skipped this run.")


def pause(watch: WatchRecord, by: str, now_ms: int) -> WatchChange:
    after = replace(
        watch, is_paused=True, trouble=None, skipped=watch.trouble or watch.skipped, updated_at_ms=now_ms
    )
    return WatchChange(after, reason=f"{by} paused the Watch.")


def resume(watch: WatchRecord, by: str, now_ms: int) -> WatchChange:
    return WatchChange(_afresh(watch, now_ms, is_paused=False) if watch.is_paused else watch)


def archive(watch: WatchRecord, by: str, now_ms: int) -> WatchChange:
    after = replace(pause(watch, by, now_ms).after, archived_at_ms=now_ms, token=None)
    return WatchChange(after, reason=f"{by} archived the Watch.", is_renamed=True)


def _afresh(watch: WatchRecord, now_ms: int, **changed: Any) -> WatchRecord:
    """Nothing that is already overdue counts any more."""
    runs = (
        run if (run.deadline_ms or 0) > now_ms else replace(run, deadline_ms=None) for run in watch.open_runs
    )
    is_ahead = watch.expected_at_ms is not None and watch.expected_at_ms > now_ms
    return replace(
        watch,
        trouble=None,
        open_runs=tuple(runs),
        expected_at_ms=watch.expected_at_ms if is_ahead else watch.plan.schedule.next_after(now_ms),
        updated_at_ms=now_ms,
        **changed,
    )


def _first_expected(watch: WatchRecord, now_ms: int) -> int | None:
    schedule = watch.plan.schedule
    set_up_ms = now_ms if watch.armed_at_ms else max(now_ms, watch.created_at_ms + _SETTING_UP_MS)
    return schedule.next_after(set_up_ms) or schedule.next_after(now_ms)
