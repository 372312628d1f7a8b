"""When a job is expected. The libraries follow cron's and systemd's own ways with daylight saving."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from heapq import merge
from itertools import count
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from msgspec import Struct
from oncalendar import OnCalendarError, TzIterator

from askonce.protocol.durations import spell_duration
from askonce.protocol.errors import invalid
from askonce.protocol.fields import from_ms
from askonce.protocol.watches import ScheduleType

_MINUTE_MS = 60_000
#: The most by which a signal may come before its time, and still count for it.
EARLY_MS = 5 * _MINUTE_MS
#: This many signals in a row must be off by the same hours before that is pointed out.
TELLING_ARRIVALS = 3
_SHIFTS_MINUTES = sorted((n for n in range(-23 * 60, 24 * 60, 30) if abs(n) >= 60), key=abs)
_CRON_WORDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


class Schedule(Struct, frozen=True, omit_defaults=True):
    type: ScheduleType = "none"
    interval_seconds: int = 0
    expression: str = ""
    timezone: str = "UTC"

    def times_after(self, after_ms: int) -> Iterator[int]:
        if self.type == "none":
            return iter(())
        if self.type == "interval":
            return count(after_ms + self.interval_seconds * 1000, self.interval_seconds * 1000)
        start = datetime.fromtimestamp(after_ms // 1000, ZoneInfo(self.timezone))
        if self.type == "cron":
            return _rising(after_ms, CronSim(self._cron, start))
        lines = (TzIterator(line, start) for line in self.expression.splitlines())
        return _rising(after_ms, merge(*lines, key=datetime.timestamp))

    def next_after(self, after_ms: int) -> int | None:
        return next(self.times_after(after_ms), None)

    def next_after_arrival(self, now_ms: int, awaited_ms: int | None) -> int | None:
        """When the run after this one is expected. One that comes a little early counts for its time."""
        times = self.times_after(now_ms)
        coming = next(times, None)
        if self.type == "interval" or coming is None or (early_ms := coming - now_ms) > EARLY_MS:
            return coming
        if awaited_ms is not None and 0 <= now_ms - awaited_ms < early_ms:
            return coming  # It is nearer to the time that it is late for.
        following = next(times, None)
        return following if following is None or early_ms <= (following - coming) / 10 else coming

    def minutes_off(self, arrivals_ms: Sequence[int], grace_ms: int) -> int | None:
        """By how much the job seems to keep another zone's time. Positive means that it comes late."""
        if self.type not in ("cron", "on_calendar") or len(arrivals_ms) < TELLING_ARRIVALS:
            return None

        def fits(at_ms: int, late_ms: int) -> bool:
            time_ms = self.next_after(at_ms - late_ms)
            return time_ms is not None and time_ms <= at_ms + EARLY_MS

        if any(fits(at_ms, max(grace_ms, EARLY_MS)) for at_ms in arrivals_ms):
            return None
        if arrivals_ms[-1] - arrivals_ms[0] < 60 * _MINUTE_MS:
            return None  # Somebody is trying it by hand.
        for minutes in _SHIFTS_MINUTES:
            # A job takes a while to report. Few zones are off by half an hour, so those must fit well.
            late_ms = EARLY_MS if minutes % 60 else 20 * _MINUTE_MS
            if all(fits(at_ms - minutes * _MINUTE_MS, late_ms) for at_ms in arrivals_ms):
                return minutes
        return None

    def in_words(self) -> str:
        if self.type == "cron":
            return CronSim(self._cron, from_ms(0)).explain()
        if self.type == "interval":
            return f"Every {spell_duration(self.interval_seconds)}"
        return self.expression.replace("\n", "; ") or "No schedule"

    @property
    def _cron(self) -> str:
        return _CRON_WORDS.get(self.expression.lower(), self.expression)


def require_usable(schedule: Schedule, now_ms: int) -> None:
    if schedule.type not in ("cron", "on_calendar"):
        return
    is_cron, given = schedule.type == "cron", schedule.expression
    field = "cron_expression" if is_cron else "on_calendar"
    if is_cron and len(given.split()) != 5 and given.lower() not in _CRON_WORDS:
        raise invalid(
            field,
            f"“{given}” must have five fields (minute, hour, day, month, weekday), as `30 2 * * *` has.",
        )
    try:
        coming = schedule.next_after(now_ms)
    except (CronSimError, OnCalendarError, ValueError, OSError) as error:
        raise invalid(field, f"“{given}” cannot be read: {str(error).lower()}.") from None
    if coming is None:
        raise invalid(field, f"“{given}” names no time that is still to come.")


def local_time(at_ms: int, timezone: str) -> str:
    moment = datetime.fromtimestamp(at_ms // 1000, ZoneInfo(timezone))
    return f"{moment:%a} {moment.day} {moment:%b %Y, %H:%M %Z}"


def _rising(after_ms: int, times: Iterable[datetime]) -> Iterator[int]:
    """In the hour that autumn repeats, the libraries give times from its first pass, which is over."""
    for time in times:
        if (time_ms := int(time.timestamp()) * 1000) > after_ms:
            yield (after_ms := time_ms)
