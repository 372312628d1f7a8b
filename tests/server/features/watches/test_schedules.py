"""Which times a schedule names, and which signals count for them."""

from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from askonce.protocol.fields import from_ms, to_ms
from askonce.server.features.watches.rules import steps
from askonce.server.features.watches.rules.plans import Plan
from askonce.server.features.watches.rules.schedules import Schedule

BERLIN = "Europe/Berlin"  # In 2030 it skips 02:00 to 03:00 on 31 March, and repeats that hour on 27 October.


def at(time):
    return to_ms(datetime.fromisoformat(f"2030-{time}Z"))


def schedule(expression, zone="UTC"):
    return Schedule("on_calendar" if ":" in expression else "cron", 0, expression, zone)


@pytest.mark.parametrize(
    ("expression", "after", "times_in_utc"),
    [
        ("30 2 * * *", "03-29 12:00", ["03-30 01:30", "03-31 01:00", "04-01 00:30"]),  # cron catches up
        ("02:30", "03-29 12:00", ["03-30 01:30", "04-01 00:30"]),  # systemd does not
        ("30 2 * * *", "10-26 12:00", ["10-27 00:30", "10-28 01:30"]),
        ("02:30", "10-26 12:00", ["10-27 00:30", "10-28 01:30"]),
        ("30 2 * * *", "10-27 01:10", ["10-28 01:30"]),  # from within the repeated hour
        ("02:30", "10-27 01:10", ["10-28 01:30"]),
        ("30 * * * *", "10-27 00:00", ["10-27 00:30", "10-27 01:30", "10-27 02:30"]),
        ("30 * * * *", "03-31 00:00", ["03-31 00:30", "03-31 01:30"]),
        ("@DAILY", "06-01 12:00", ["06-01 22:00"]),
        ("Mon 09:00\n12:00 Asia/Tokyo", "06-03 00:00", ["06-03 03:00", "06-03 07:00", "06-04 03:00"]),
    ],
)
def test_times_follow_the_scheduler_across_both_changes_of_the_clocks(expression, after, times_in_utc):
    found = islice(schedule(expression, BERLIN).times_after(at(after)), len(times_in_utc))
    assert [f"{from_ms(ms):%m-%d %H:%M}" for ms in found] == times_in_utc


@pytest.mark.parametrize(
    ("expression", "awaited", "arrives", "then_expected"),
    [
        ("0 2 * * *", "06-01 02:00", "06-01 01:56", "06-02 02:00"),
        ("0 2 * * *", None, "06-01 01:59:58", "06-02 02:00"),
        ("0 2 * * *", "06-01 02:00", "06-01 01:30", "06-01 02:00"),
        ("*/5 * * * *", "06-01 02:00", "06-01 02:04", "06-01 02:05"),
        ("*/5 * * * *", "06-01 02:05", "06-01 02:04:55", "06-01 02:10"),
        ("0,2 9 * * *", "06-01 09:00", "06-01 09:00:01", "06-01 09:02"),
    ],
)
def test_a_signal_a_little_before_its_time_counts_for_it(expression, awaited, arrives, then_expected):
    assert schedule(expression).next_after_arrival(at(arrives), awaited and at(awaited)) == at(then_expected)


@pytest.mark.parametrize(
    ("times", "minutes"),
    [
        (["04:00:05", "04:03:00", "03:59:58"], 120),
        (["20:30:05", "20:30:05", "20:30:05"], -330),
        (["02:00:05", "04:00:05", "04:00:05"], None),
        (["04:00:05", "07:00:05", "04:00:05"], None),
    ],
)
def test_signals_that_keep_another_zones_time_are_recognised(times, minutes):
    arrivals = [at(f"06-0{day} {time}") for day, time in enumerate(times, 1)]
    assert schedule("0 2 * * *").minutes_off(arrivals, 300_000) == minutes


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    expression=st.sampled_from(
        ["30 2 * * *", "*/20 * * * *", "0 0-3 * * *", "* * * * *", "*:0/15", "00,02:30"]
    ),
    zone=st.sampled_from([BERLIN, "America/Havana", "Australia/Lord_Howe", "UTC"]),
    day=st.sampled_from([(3, 10), (3, 31), (4, 6), (10, 5), (10, 27), (11, 3)]),
    minutes=st.integers(-180, 1000),
    jitters=st.lists(st.integers(-5, 25), min_size=12, max_size=12),
)
def test_a_punctual_job_is_never_missed_and_one_that_stops_is(expression, zone, day, minutes, jitters):
    start_ms = to_ms(datetime(2030, *day, tzinfo=UTC) + timedelta(minutes=minutes))
    plan = Plan("job", schedule(expression, zone), grace_seconds=30)
    times = list(islice(plan.schedule.times_after(start_ms), len(jitters) + 1))
    watch = steps.create("wat_1", "src_1", "live", plan, start_ms)
    for (time_ms, next_ms), jitter in zip(pairwise(times), jitters, strict=True):
        assert watch.due_at_ms > time_ms + jitter * 1000
        watch = steps.hear(watch, steps.Report("success"), time_ms + jitter * 1000).after
        assert watch.due_at_ms == next_ms + 30_000
