"""The form for a Watch's settings. It has one field for the schedule, whatever its type."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from askonce.protocol.durations import read_duration, spell_duration
from askonce.protocol.errors import Refusal, invalid
from askonce.protocol.watches import CreateWatch, UpdateWatch
from askonce.server.core.zones import zone_named
from askonce.server.features.watches.rules.plans import SCHEDULE_FIELDS, Plan
from askonce.server.features.watches.rules.schedules import Schedule
from askonce.server.http.pages.forms import edited, parse
from askonce.server.http.pages.problems import Problems, each_of
from askonce.server.http.pages.request import PageRequest

Body = TypeVar("Body", CreateWatch, UpdateWatch)

_DURATIONS = ("interval_seconds", "grace_seconds", "max_runtime_seconds")


def values_of(plan: Plan) -> dict[str, str]:
    schedule = plan.schedule
    return {
        "name": plan.name,
        "schedule_type": schedule.type,
        "schedule": spell_duration(schedule.interval_seconds)
        if schedule.interval_seconds
        else schedule.expression,
        "timezone": schedule.timezone,
        "grace_seconds": spell_duration(plan.grace_seconds),
        "max_runtime_seconds": spell_duration(plan.max_runtime_seconds) if plan.max_runtime_seconds else "",
        "priority": plan.priority,
        "runbook_url": plan.runbook_url or "",
        "signal_method": plan.signal_method,
    }


BLANK = values_of(Plan("", Schedule("cron")))


def read(request: PageRequest, kind: type[Body]) -> Body:
    form = request.form
    values: dict[str, Any] = {name: form.text(name) for name in (*BLANK, "source_id") if name in form}
    if kind is UpdateWatch:
        values = edited(form, values)
    if values.keys() & {"schedule", "schedule_type"}:
        values.pop("schedule", None)
        values["schedule_type"] = form.text("schedule_type")
        if field := SCHEDULE_FIELDS.get(values["schedule_type"]):
            values[field] = form.text("schedule")
    with Problems() as problems:
        for name in values.keys() & _DURATIONS:
            with problems.noted():
                values[name] = _seconds(name, values.pop(name))
        with problems.noted():
            body = parse(request, kind, values, timezone=lambda name: name and zone_named(name))
    return body


def _seconds(name: str, text: str) -> int:
    seconds = read_duration(text) if text else 0
    if seconds is None:
        raise invalid(name, "must be a length of time with its unit, such as 90s, 15m, 1h 30m or 7d.")
    if name == "interval_seconds" and seconds < 60:
        raise invalid(name, "must be a minute or more, such as 15m.")
    return round(seconds)


@contextmanager
def problems_in_place() -> Iterator[None]:
    """The API's three fields for a schedule are one here."""
    try:
        yield
    except Refusal as refusal:
        for one in each_of(refusal):
            if (field := one.details.get("field", "")) in SCHEDULE_FIELDS.values():
                one.details["field"] = "schedule"
                one.message = one.message.replace(field, "schedule", 1)
        raise
