"""Filling a database quickly: a sample goes through the server's own write path, and SQL copies it."""

import random
from collections import Counter
from contextlib import closing
from functools import partial

from askonce.db import Columns, Database
from askonce.protocol.decoding import convert
from askonce.protocol.requests import CreateAction, Decide
from askonce.server.app import open_service
from askonce.server.core import credentials, idempotency_keys
from askonce.server.core.callers import EVERYONE, OPERATOR
from askonce.server.core.idempotency_keys import RequestKey
from askonce.server.core.ids import new_id
from askonce.server.core.replies import Reply
from askonce.server.core.settings import Settings
from askonce.server.core.writes import Write
from askonce.server.features.actions.records import stage
from askonce.server.features.actions.rules import asking, deciding
from askonce.server.features.actions.rules.views import action_view
from askonce.server.features.actions.store.activity import band_of
from askonce.server.maintenance import catalog
from tests.support.server import OPTIONS

SAMPLE = 10_000
DAY_MS = 24 * 3600 * 1000
SERVICES = ("api", "billing", "checkout", "search", "mailer", "ledger", "gateway", "reports")
#: Ends each id and key of the sample. A copy has its number there.
_MARK = "f0f0f0f0f0f0"
_COPIED = ("actions", "action_people", "pending", "events", "footprints", "idempotency_keys")
_AT_ONCE = 250


def fill(askonce, sources, count):
    """`count` Actions over 30 days, each with a live key. A tenth are open, and the rest approved.

    All are for `askonce.person` alone: the first Source has no other reviewer, and the others name them.
    """
    askonce.server.admin("update-source", sources[0].id, "--reviewer", askonce.person.email)
    askonce.server.stop()
    with closing(open_service(Settings.load(askonce.server.environ))) as service:
        for start in range(0, SAMPLE, _AT_ONCE):
            service.writer.call(Write(partial(_sample, askonce.person, sources, start), OPERATOR, EVERYONE))
    times, renamed = count // SAMPLE, {_MARK: "CAST(100000000000 + n AS TEXT)"}
    with closing(Database(askonce.database_url).connect(writes=True)) as db:
        for table in (one for one in catalog.tables() if one.name in _COPIED):
            # In the order of the table's key, so that its index grows at one end as it would have.
            key = next(name for name in ("action_id", "id", "owner_id") if name in table.columns.types)
            keys = db.execute(f"SELECT DISTINCT {key} FROM {table.name} WHERE {key} LIKE ?", f"%{_MARK}")
            keys.sort()
            for start in range(0, len(keys), _AT_ONCE):
                some = ", ".join(f"'{one}'" for (one,) in keys[start : start + _AT_ONCE])
                copy(db, table, f"{key} IN ({some})", renamed, range(1, times))
        _multiply_tallies(db, times)
        settle(db)
    askonce.server.start()


def copy(db, table, where, renamed, numbers):
    """Copy some rows once for each number `n`. `renamed` gives the SQL that replaces each piece of text."""
    values = ", ".join(_renaming(name, kind, renamed) for name, kind in table.columns.types.items())
    sql = f"""
        WITH RECURSIVE
            numbers (n) AS (SELECT CAST(? AS INT) UNION ALL SELECT n + 1 FROM numbers WHERE n < ?),
            sample AS MATERIALIZED (SELECT * FROM {table.name} WHERE {where})
        INSERT INTO {table.name} ({table.columns.names}) SELECT {values} FROM sample CROSS JOIN numbers
    """
    if numbers:
        db.begin(lasting=True)
        db.execute(sql, numbers[0], numbers[-1])
        db.execute("COMMIT")


def settle(db):
    """What autovacuum would have done over that time."""
    if db.engine == "postgresql":
        db.execute("VACUUM ANALYZE")
        db.execute("CHECKPOINT")


def _multiply_tallies(db, times):
    """Waits are drawn afresh. Copies would fill no more bands than the sample, and so flatter the chart."""
    dice, counts, totals_ms = random.Random(0), Counter(), Counter()
    decided = "DELETE FROM tallies WHERE measure >= 0 RETURNING day, account, times"
    for day, account, count in db.execute(decided):
        for wait_ms in (_wait_ms(dice) for _ in range(count * times)):
            counts[key := (day, account, band_of(wait_ms))] += 1
            totals_ms[key] += wait_ms
    db.execute("UPDATE tallies SET times = times * ?", times)
    columns = Columns(day=int, account=str, measure=int, writer=str, times=int, total_ms=int)
    rows = [(*key, "", count, totals_ms[key]) for key, count in counts.items()]
    db.execute_batch("INSERT INTO tallies SELECT * FROM batch", columns, rows)


def _wait_ms(dice):
    return int(dice.lognormvariate(12, 1.5))  # Minutes, and now and then hours.


def _renaming(column, kind, renamed):
    for old, new in renamed.items() if kind is str else ():
        column = f"replace({column}, '{old}', {new})"
    return column


def _sample(person, sources, start, commit, _):
    hashes = [credentials.hash_of(caller.secret) for caller in (person, *sources)]
    reviewer, *askers = map(credentials.callers(commit.db, hashes).get, hashes)
    dice, now_ms, keys = random.Random(start), commit.now_ms, []
    for number in range(start, start + _AT_ONCE):
        commit.now_ms = at_ms = now_ms - 30 * DAY_MS * (SAMPLE - number) // SAMPLE
        asker = dice.choice(askers)
        request = _request(dice, number, [] if asker is askers[0] else [person.id])
        question = asking.asked(request, asker, commit.people)
        action_id = new_id("act", at_ms)[: -len(_MARK)] + _MARK
        stage(
            commit,
            opened := asking.open_action(action_id, question, asker, commit.people, at_ms, is_raised=False),
        )
        reply = Reply.of(action_view(opened.after, asker, "", commit), 201, about=action_id)
        key = RequestKey(dice.randbytes(14).hex() + _MARK, "0" * 40, 31 * DAY_MS // 1000)
        keys.append((idempotency_keys.record(commit, key, reply, is_secret=False), OPERATOR))
        if number % 10:
            commit.now_ms += _wait_ms(dice)
            answer = Decide(1, opened.after.fingerprint, "approve")
            stage(commit, *deciding.decide(opened.after, answer, reviewer, commit))
    commit.now_ms = now_ms
    idempotency_keys.save(commit, keys)
    return Reply.of(None)


def _request(dice, number, reviewer_ids):
    service = dice.choice(SERVICES)
    fields = {
        "title": f"Deploy {service} build {number} to production?",
        "dedupe_key": f"prod-{dice.randbytes(12).hex()}{_MARK}",
        "priority": dice.choices(["low", "normal", "high", "urgent"], [10, 80, 9, 1])[0],
        "subject": {"image": f"{service}@sha256:{dice.randbytes(32).hex()}"},
        "options": OPTIONS,
        "reviewer_user_ids": reviewer_ids,
    }
    return convert(fields, CreateAction)
