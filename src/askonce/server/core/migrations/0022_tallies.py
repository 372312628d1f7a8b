"""What spares the inbox and a Source's chart from reading every Action."""

import math
from collections import Counter

from askonce.db import Columns, Connection

_ADD = """
    -- Each open Action, under each person or group that it is addressed to, or else under ''.
    CREATE TABLE pending (
        account $key NOT NULL,
        addressee $key NOT NULL,
        urgency $key NOT NULL,
        action_id $key NOT NULL,
        PRIMARY KEY (account, addressee, urgency, action_id)
    ) $narrow;
    INSERT INTO pending
    SELECT source_id || '/' || environment, coalesce(named.name, ruled.name, ''), priority, id FROM actions
    LEFT JOIN action_people AS named ON named.action_id = id AND named.list = 'named'
    LEFT JOIN action_people AS ruled ON ruled.action_id = id AND ruled.list = 'ruled' AND named.name IS NULL
    WHERE environment IN ('live', 'test') AND status = 'open';

    -- What has come of the questions that were first asked on a day. A measure is the sum of its rows.
    CREATE TABLE tallies (
        day $int NOT NULL,
        account $key NOT NULL,
        measure $int NOT NULL,
        writer $key NOT NULL,
        times $int NOT NULL,
        total_ms $int NOT NULL,
        PRIMARY KEY (day, account, measure, writer)
    ) $narrow;
"""
_NEXT = """
    SELECT id, created_at_ms, source_id || '/' || environment, occurrence_count, decided_after_ms
    FROM actions WHERE id > ? ORDER BY id LIMIT 5000
"""
_TALLY = Columns(day=int, account=str, measure=int, writer=str, times=int, total_ms=int)
_QUESTIONS, _MERGES = -2, -1
_DAY_MS = 24 * 3600 * 1000


def migrate(tx: Connection) -> None:
    tx.execute_script(_ADD)
    times: Counter[tuple[int, str, int]] = Counter()
    totals_ms: Counter[tuple[int, str, int]] = Counter()
    after_id = ""
    while rows := tx.execute(_NEXT, after_id):
        for _, created_at_ms, account, occurrences, wait_ms in rows:
            day = created_at_ms // _DAY_MS
            times[day, account, _QUESTIONS] += 1
            times[day, account, _MERGES] += occurrences - 1
            if wait_ms is not None:
                key = day, account, int(10 * math.log1p(max(wait_ms, 0)))
                times[key] += 1
                totals_ms[key] += wait_ms
        after_id = rows[-1][0]
    tallies = [(*key, "", count, totals_ms[key]) for key, count in times.items()]
    tx.execute_batch("INSERT INTO tallies SELECT * FROM batch", _TALLY, tallies)
