"""The store under Django's test runner: a table in the test database, on the test's own connection.

So keys are rolled back or flushed with the rest of each test, `record` works inside a `TestCase`, and no
connection of ours is open when the database is dropped.
"""

import asyncio
import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import msgspec
from asgiref.sync import sync_to_async
from django.db import connections, transaction
from django.db.models.signals import post_migrate

from askonce.idempotency.rules.records import KeyOutcome, Record, StoreCommand, StoreReply, Update
from askonce.idempotency.runs.foreign import loaded
from askonce.idempotency.runs.hold import Hold
from askonce.idempotency.runs.housekeeper import Housekeeper
from askonce.idempotency.runs.store_client import StoreClient
from askonce.idempotency.stores import Store
from askonce.idempotency.stores.memory import apply_to

_FIELDS = Record.__struct_fields__
_CREATE = """
    CREATE TABLE IF NOT EXISTS askonce_keys (
        id TEXT PRIMARY KEY, owner TEXT, state TEXT, fingerprint TEXT, key TEXT, operation TEXT,
        attempt BIGINT, rerun BOOLEAN, transactional BOOLEAN, started_at_ms BIGINT, lease_until_ms BIGINT,
        expires_at_ms BIGINT, result BYTEA
    )
"""
_SELECT = f"SELECT {', '.join(_FIELDS)} FROM askonce_keys WHERE id = %s"
_INSERT = f"INSERT INTO askonce_keys VALUES ({', '.join(['%s'] * len(_FIELDS))})"


def is_testing() -> bool:
    """Whether `setup_test_environment()` is in force. Its public signs can be seen in production too."""
    return hasattr(loaded("django.test.utils._TestState"), "saved_data")


@cache
def client_on_test_database(alias: str) -> StoreClient:
    return _CallersOwnThread(_TestStore(alias))


class _TestStore(Store):
    supports_transactions = True

    def __init__(self, alias: str) -> None:
        self._alias = alias
        post_migrate.connect(self._forget, weak=False)  # Which a flush sends, too.

    def apply(self, commands: Sequence[StoreCommand]) -> list[StoreReply]:
        connection = connections[self._alias]
        with transaction.atomic(self._alias), connection.cursor() as cursor:
            if connection.vendor == "postgresql" and len(connection.atomic_blocks) == 1:
                cursor.execute("SELECT pg_advisory_xact_lock(hashtext('askonce_keys'))")  # Tests use threads.
            cursor.execute(_CREATE)
            return [_apply(cursor, command) for command in commands]

    def scan(self) -> Iterator[tuple[Record, int]]:
        return iter(())

    def purge(self) -> bool:
        return False

    def close(self) -> None:
        pass

    def _forget(self, using: str, **_: object) -> None:
        if using == self._alias and is_testing():
            with connections[using].cursor() as cursor:
                cursor.execute("DROP TABLE IF EXISTS askonce_keys")


def _apply(cursor: Any, command: StoreCommand) -> StoreReply:
    cursor.execute(_SELECT, [command.id])
    records = {row[0]: msgspec.convert(row, Record, strict=False) for row in cursor.fetchall()}
    if (reply := apply_to(records, command)).applied:
        cursor.execute("DELETE FROM askonce_keys WHERE id = %s", [command.id])
        cursor.execute(_INSERT, msgspec.to_builtins(records[command.id], builtin_types=[bytes]))
    return reply


class _CallersOwnThread(StoreClient):
    def start(self) -> None:
        super().start()
        self.housekeeper = _NoHousekeeper(self.store)

    def call(self, hold: Hold) -> KeyOutcome | None:
        if hold.ending is None and isinstance(hold.command, Update):
            return None  # A renewal. Its caller may be on an event loop, where Django allows no query.
        return self.apply([hold])[0]

    def submit(self, hold: Hold) -> asyncio.Future[KeyOutcome | None]:
        return asyncio.ensure_future(sync_to_async(self.call)(hold))


class _NoHousekeeper(Housekeeper):
    """Its thread could not see inside the test's transaction."""

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._shortest_lease_ms = -math.inf  # So no lease is short enough to start it.
