"""What a Watch's owner has said of it, and how a request changes that."""

from msgspec import Struct
from msgspec.structs import replace

from askonce.protocol.errors import invalid
from askonce.protocol.fields import Priority
from askonce.protocol.watches import ScheduleType, SignalMethod, WatchSettings
from askonce.server.core.zones import zone_named
from askonce.server.features.watches.rules.schedules import Schedule, require_usable

#: With none, every job that starts on the second would be late.
DEFAULT_GRACE_SECONDS = 300
SCHEDULE_FIELDS: dict[ScheduleType, str] = {
    "interval": "interval_seconds",
    "cron": "cron_expression",
    "on_calendar": "on_calendar",
}


class Plan(Struct, frozen=True, omit_defaults=True):
    name: str
    schedule: Schedule = Schedule()
    grace_seconds: int = DEFAULT_GRACE_SECONDS
    max_runtime_seconds: int | None = None
    priority: Priority = "normal"
    runbook_url: str | None = None
    signal_method: SignalMethod = "post"
    is_zone_chosen: bool = False


def tidy_name(name: str) -> str:
    return " ".join(name.split())


def revised(plan: Plan, given: WatchSettings, now_ms: int, machine_zone: str | None = None) -> Plan:
    zone = given.timezone or (None if plan.is_zone_chosen else machine_zone)
    schedule = _schedule(plan.schedule, given, zone_named(zone) if zone else plan.schedule.timezone)
    if schedule != plan.schedule:
        require_usable(schedule, now_ms)
    grace, runtime, runbook = given.grace_seconds, given.max_runtime_seconds, given.runbook_url
    return replace(
        plan,
        schedule=schedule,
        is_zone_chosen=plan.is_zone_chosen or bool(given.timezone),
        grace_seconds=plan.grace_seconds if grace is None else grace or DEFAULT_GRACE_SECONDS,
        max_runtime_seconds=plan.max_runtime_seconds if runtime is None else runtime or None,
        priority=given.priority or plan.priority,
        runbook_url=plan.runbook_url if runbook is None else runbook or None,
        signal_method=given.signal_method or plan.signal_method,
    )


def require_schedule(given: WatchSettings) -> None:
    """A Watch that expects nothing notices no missed run, so it must not come about by an oversight."""
    if not (given.schedule_type or _types_in(given)):
        raise invalid(
            "schedule_type",
            "give `interval_seconds`, `cron_expression` or `on_calendar`; or `none`, for failures only.",
        )


def _schedule(old: Schedule, given: WatchSettings, timezone: str) -> Schedule:
    types = _types_in(given)
    kind = given.schedule_type or (types[0] if types else old.type)
    if others := [one for one in types if one != kind]:
        raise invalid(
            SCHEDULE_FIELDS[others[0]], f"does not go with a schedule of the type {kind}; give only one."
        )
    if not types and kind == old.type:
        return replace(old, timezone=timezone)
    if not types and kind != "none":
        raise invalid(SCHEDULE_FIELDS[kind], "is required.")
    lines = (tidy_name(line) for line in (given.on_calendar or "").splitlines())
    expression = tidy_name(given.cron_expression or "") or "\n".join(filter(None, lines))
    return Schedule(kind, given.interval_seconds or 0, expression, timezone)


def _types_in(given: WatchSettings) -> list[ScheduleType]:
    return [kind for kind, field in SCHEDULE_FIELDS.items() if str(getattr(given, field) or "").strip()]
