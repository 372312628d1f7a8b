"""A Watch as callers see it."""

from askonce.protocol.fields import from_ms, from_ms_if_set
from askonce.protocol.watches import DerivedStatus, Watch, WatchRun
from askonce.server.features.watches.rules.state import Entry, WatchRecord


def page_url(watch: WatchRecord, public_url: str) -> str:
    return f"{public_url}/watches/{watch.id}"


def derived_status(watch: WatchRecord, now_ms: int) -> DerivedStatus:
    if watch.status in ("down", "paused"):
        return watch.status
    is_late = not watch.run_deadline_ms and watch.expected_at_ms and watch.expected_at_ms < now_ms
    return "late" if is_late else "running" if watch.open_runs else watch.status


def watch_view(watch: WatchRecord, public_url: str, now_ms: int, token: str | None = None) -> Watch:
    plan, schedule, derived = watch.plan, watch.plan.schedule, derived_status(watch, now_ms)
    return Watch(
        id=watch.id,
        source_id=watch.source_id,
        environment=watch.environment,
        name=plan.name,
        status=watch.status,
        derived_status=derived,
        late=derived == "late",
        running=bool(watch.open_runs),
        schedule_type=schedule.type,
        interval_seconds=schedule.interval_seconds or None,
        cron_expression=schedule.expression if schedule.type == "cron" else None,
        on_calendar=schedule.expression if schedule.type == "on_calendar" else None,
        timezone=schedule.timezone,
        grace_seconds=plan.grace_seconds,
        max_runtime_seconds=plan.max_runtime_seconds,
        priority=plan.priority,
        runbook_url=plan.runbook_url,
        signal_method=plan.signal_method,
        token_prefix=watch.token.prefix if watch.token else None,
        token_rotated_at=from_ms_if_set(watch.token.issued_at_ms if watch.token else None),
        heartbeat_url=token and f"{public_url}/hb/{token}",
        page_url=page_url(watch, public_url),
        incident_action_id=watch.incident_id,
        incident_kind=watch.trouble,
        armed_at=from_ms_if_set(watch.armed_at_ms),
        last_heartbeat_at=from_ms_if_set(watch.last_heartbeat_at_ms),
        last_started_at=from_ms_if_set(watch.last_started_at_ms),
        last_success_at=from_ms_if_set(watch.last_success_at_ms),
        last_failure_at=from_ms_if_set(watch.last_failure_at_ms),
        active_run_started_at=from_ms_if_set(watch.open_runs[0].started_at_ms if watch.open_runs else None),
        run_deadline_at=from_ms_if_set(watch.run_deadline_ms),
        next_expected_at=from_ms_if_set(None if watch.is_paused else watch.expected_at_ms),
        next_evaluation_at=from_ms_if_set(watch.due_at_ms),
        created_at=from_ms(watch.created_at_ms),
        updated_at=from_ms(watch.updated_at_ms),
        archived_at=from_ms_if_set(watch.archived_at_ms),
    )


def run_view(entry: Entry) -> WatchRun:
    return WatchRun(
        number=entry.number,
        result=entry.result,
        at=from_ms(entry.at_ms),
        duration_ms=entry.duration_ms,
        exit_status=entry.exit_status,
        output=entry.output,
    )
