"""Signals between processes.

A commit carries its topics twice, since it cannot know who listens. NOTIFY reaches a direct connection at
once. A pooler delivers none, so from behind one a table is polled.
"""

import time
from collections.abc import Iterator, Sequence
from typing import Any

import psycopg

from askonce.db.connection import Connection
from askonce.db.errors import UnavailableError

_CHANNEL = "askonce"
_TOPICS_PER_NOTIFY = 100  # A payload is under 8,000 bytes.
_LISTEN_IDLE_SECONDS = 0.5
_POLL_SECONDS = 0.025
_KEPT_SECONDS = 20
_PRUNE_EVERY = 256

# Unlogged, because a signal only says "look again", and is of no use after a crash.
_SCHEMA = """
CREATE UNLOGGED TABLE IF NOT EXISTS askonce_signals (
    writer $int NOT NULL DEFAULT txid_current(),
    sent_at TIMESTAMPTZ NOT NULL DEFAULT clock_timestamp(),
    topics TEXT NOT NULL
) $strict;
CREATE INDEX IF NOT EXISTS askonce_signals_by_writer ON askonce_signals (writer);
"""
_EXISTS = "SELECT 1 WHERE to_regclass('askonce_signals') IS NOT NULL"
_SEND = f"INSERT INTO askonce_signals (topics) VALUES (?) RETURNING pg_notify('{_CHANNEL}', topics) IS NULL"
_OLD = f"SELECT ctid FROM askonce_signals WHERE sent_at < now() - interval '{_KEPT_SECONDS} seconds'"
_PRUNE = f"DELETE FROM askonce_signals WHERE ctid = ANY (ARRAY({_OLD} FOR UPDATE SKIP LOCKED))"
_SNAPSHOT = "SELECT txid_current_snapshot()::text"
# No counter follows the order of commits. What is new was written by a transaction that the last look could
# not see: one that had not begun then, or was still running.
_NEW = f"""
    {_SNAPSHOT}, string_agg(topics, ' ') FROM askonce_signals
    WHERE writer >= txid_snapshot_xmax(?::txid_snapshot)
        AND writer < txid_snapshot_xmax(txid_current_snapshot())
        OR writer = ANY (ARRAY(SELECT txid_snapshot_xip(?::txid_snapshot)))
"""


class Sender:
    """One connection's part in making and pruning the table."""

    def __init__(self) -> None:
        self._has_table = False
        self._made_table_in: int | None = None
        self._sent = 0

    def send(self, tx: Connection, topics: Sequence[str]) -> None:
        if not self._has_table:
            self._make_table(tx)
        for start in range(0, len(topics), _TOPICS_PER_NOTIFY):
            tx.send(_SEND, " ".join(topics[start : start + _TOPICS_PER_NOTIFY]))
        if self._sent % _PRUNE_EVERY == 0:
            tx.send(_PRUNE)
        self._sent += 1

    def _make_table(self, tx: Connection) -> None:
        [(transaction,)] = tx.execute("SELECT txid_current()")
        if tx.execute(_EXISTS):
            self._has_table = transaction != self._made_table_in  # Which may yet be rolled back.
        else:
            tx.lock(["askonce_signals"])
            tx.execute_script(_SCHEMA)
            self._made_table_in = transaction


def notified(db: Connection, driver: psycopg.Connection[Any]) -> Iterator[list[str]]:
    db.execute(f"LISTEN {_CHANNEL}")
    yield []
    while True:
        notices = list(driver.notifies(timeout=_LISTEN_IDLE_SECONDS, stop_after=1))
        yield [topic for notice in notices for topic in notice.payload.split()]


def polled(db: Connection) -> Iterator[list[str]]:
    looked_at, has_table = time.monotonic(), False
    [(seen,)] = db.execute(_SNAPSHOT)
    yield []
    while True:
        time.sleep(_POLL_SECONDS)
        asked_at, topics = time.monotonic(), None
        if has_table := has_table or bool(db.execute(_EXISTS)):
            [(seen, topics)] = db.execute(_NEW, seen, seen)
        if time.monotonic() - looked_at > _KEPT_SECONDS / 2:
            raise UnavailableError(
                "PostgreSQL was out of reach for so long that signals may have been missed."
            )
        looked_at = asked_at
        yield (topics or "").split()
