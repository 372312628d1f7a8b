"""A Source's recent days as bars, for the template to draw."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from askonce.protocol.admin import Activity, Day
from askonce.server.http.pages.templating import duration

_LEAST_SHARE = 0.03  # So that a day with one question still shows beside a day with thousands.


class DayBar(NamedTuple):
    #: Of the tallest bar, from 0 to 1.
    share: float
    label: str


class Chart(NamedTuple):
    title: str
    figure: str
    peak: str | None
    bars: list[DayBar]


def charts(activity: Activity) -> list[Chart]:
    days, wait = activity.days, activity.median_seconds_to_decide
    merges = _count(sum(day.merges for day in days))
    return [
        _chart("Questions", _count(sum(day.questions for day in days)), days, lambda d: d.questions, _count),
        _chart("Merged repeats", merges, days, lambda day: day.merges, _count),
        _chart(
            "Median time to decide",
            "None yet" if wait is None else duration(wait),
            days,
            lambda day: day.median_seconds_to_decide or 0,
            duration,
        ),
    ]


def _chart(
    title: str, figure: str, days: Sequence[Day], value: Callable[[Day], float], spell: Callable[[float], str]
) -> Chart:
    peak = max(map(value, days))
    bars = [
        DayBar(
            max(value(day) / peak, _LEAST_SHARE) if value(day) else 0,
            f"{day.date.day} {day.date:%b}: {spell(value(day))}",
        )
        for day in days
    ]
    return Chart(title, figure, spell(peak) if peak else None, bars)


def _count(number: float) -> str:
    return f"{number:,.0f}"
