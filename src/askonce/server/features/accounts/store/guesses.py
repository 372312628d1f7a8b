"""Counting password guesses, in the database so that every process sees one count."""

from collections.abc import Sequence

from askonce.db import Columns, Connection
from askonce.server.features.accounts.rules.guessing import GuessLimit, Spent

_FIRST = Columns(name=str, expires_at_ms=int)
_SPEND = """
    INSERT INTO guesses (name, spent, expires_at_ms) SELECT name, 1, expires_at_ms FROM batch WHERE true
    ON CONFLICT (name) DO UPDATE SET spent = guesses.spent + 1
"""


def spent(db: Connection, allowances: Sequence[GuessLimit]) -> dict[str, Spent]:
    sql = "SELECT name, spent, expires_at_ms FROM batch CROSS JOIN guesses WHERE name = wanted"
    return {name: Spent(*used) for name, *used in db.execute_wanted(sql, [one.name for one in allowances])}


def spend(tx: Connection, allowances: Sequence[GuessLimit], now_ms: int) -> None:
    tx.execute("DELETE FROM guesses WHERE expires_at_ms <= ?", now_ms)
    tx.execute_batch(_SPEND, _FIRST, [(one.name, now_ms + one.window_ms) for one in allowances])


def refund(tx: Connection, allowances: Sequence[GuessLimit]) -> None:
    sql = "UPDATE guesses SET spent = spent - 1 WHERE spent > 0 AND name IN (SELECT wanted FROM batch)"
    tx.execute_wanted(sql, [one.name for one in allowances])
