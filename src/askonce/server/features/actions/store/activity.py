"""Tallies of what each Source asked on each day, kept as Actions change, so that its chart reads none.

Waits are counted in bands, each about a tenth wider than the last, and a band's mean stands for all that are
in it. As with usage, each process has rows of its own, so servers never wait for one another.
"""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from askonce.db import Columns, Connection
from askonce.server.core.commit import Commit
from askonce.server.core.usage import account_of
from askonce.server.features.actions.rules.state import Change
from askonce.server.features.actions.store.actions import decided_after_ms

DAY_MS = 24 * 3600 * 1000
_KEPT_DAYS = 90  # The most that can be asked for.
#: Measures from 0 up are bands of waits.
_QUESTIONS, _MERGES = -2, -1
_DAY = Columns(wanted=int)
_ROW = Columns(day=int, account=str, measure=int, writer=str, times=int, total_ms=int)
_ADD = """
    INSERT INTO tallies SELECT * FROM batch WHERE true ON CONFLICT (day, account, measure, writer)
    DO UPDATE SET times = tallies.times + excluded.times, total_ms = tallies.total_ms + excluded.total_ms
"""
_READ = (
    "SELECT day, measure, times, total_ms FROM batch CROSS JOIN tallies WHERE day = wanted AND account = ?"
)


class Waits(NamedTuple):
    """Decisions that took about equally long."""

    mean_ms: float
    times: int


class Tally(NamedTuple):
    questions: int
    merges: int
    waits: list[Waits]


def band_of(wait_ms: int) -> int:
    return int(10 * math.log1p(max(wait_ms, 0)))


def keep_up(commit: Commit, changes: Sequence[Change]) -> None:
    times: Counter[tuple[int, str, int]] = Counter()
    totals_ms: Counter[tuple[int, str, int]] = Counter()
    for change in changes:
        before, action = change.before, change.after
        day, account = action.created_at_ms // DAY_MS, account_of(action.source_id, action.environment)
        if before is None:
            times[day, account, _QUESTIONS] += 1
        elif action.occurrence_count != before.occurrence_count:
            times[day, account, _MERGES] += action.occurrence_count - before.occurrence_count
        elif not before.closing and (wait_ms := decided_after_ms(action)) is not None:
            times[key := (day, account, band_of(wait_ms))] += 1
            totals_ms[key] += wait_ms
    rows = [(*key, commit.meter.writer, count, totals_ms[key]) for key, count in times.items()]
    commit.db.send_batch(_ADD, _ROW, rows)


def tallies(db: Connection, account: str, days: Sequence[int]) -> list[Tally]:
    """Days are counted from 1970, in UTC."""
    counts: Counter[tuple[int, int]] = Counter()
    waits: defaultdict[int, list[Waits]] = defaultdict(list)
    for day, measure, times, total_ms in db.execute_batch(_READ, _DAY, [(day,) for day in days], account):
        if measure < 0:
            counts[day, measure] += times
        else:
            waits[day].append(Waits(total_ms / times, times))
    return [Tally(counts[day, _QUESTIONS], counts[day, _MERGES], waits[day]) for day in days]


def median_seconds(waits: Sequence[Waits]) -> float | None:
    if not (ordered := sorted(waits)):
        return None
    so_far = list(accumulate(one.times for one in ordered))
    low, high = (ordered[bisect_right(so_far, middle // 2)] for middle in (so_far[-1] - 1, so_far[-1]))
    return round((low.mean_ms + high.mean_ms) / 2) / 1000


def purge(tx: Connection, now_ms: int, limit: int) -> int:
    key = "day, account, measure, writer"
    old = f"SELECT {key} FROM tallies WHERE day < ? LIMIT ? {tx.skip_locked}"
    sql = f"DELETE FROM tallies WHERE ({key}) IN ({old}) RETURNING 1"
    return len(tx.execute(sql, now_ms // DAY_MS - _KEPT_DAYS, limit))
