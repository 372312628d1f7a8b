"""Marks a key done on the application's own connection, so that the mark commits with the work.

No driver is imported: a connection can only be of a kind whose module the application has loaded.
"""

import re
import sqlite3
import sys
from typing import Any

from askonce.idempotency.errors import TransactionError

_NAMED = """
    UPDATE askonce_keys SET state = 'done', result = :result, expires_at_ms = :expiry
    WHERE id = :id AND owner = :owner AND state = 'running'
"""
_PYFORMAT = re.sub(r":(\w+)", r"%(\1)s", _NAMED)


def record(connection: Any, values: dict[str, object]) -> int:
    """The number of rows changed: 0 if the key is no longer this run's."""
    if _is(connection, "sqlalchemy.orm", "Session", "scoped_session"):
        connection = connection.connection()
    if _is(connection, "sqlalchemy", "Connection"):
        if not connection.in_transaction():
            connection.begin()
        pooled = connection.connection
        _require_transaction(pooled.driver_connection, pooled.dbapi_connection)
        return int(connection.execute(sys.modules["sqlalchemy"].text(_NAMED), values).rowcount)
    if isinstance(connection, sqlite3.Connection):
        _require_transaction(connection)
        return connection.execute(_NAMED, values).rowcount
    if _is(connection, "psycopg", "Connection"):
        _require_transaction(connection)
        return int(connection.execute(_PYFORMAT, values).rowcount)
    if hasattr(connection, "in_atomic_block"):  # Django's, or the proxy that stands for it.
        if not connection.in_atomic_block:
            raise TransactionError("Call record() inside transaction.atomic(), with the work itself.")
        with connection.cursor() as cursor:
            cursor.execute(_PYFORMAT, values)
            return int(cursor.rowcount)
    raise TypeError(
        f"record() takes a connection of sqlite3, psycopg, SQLAlchemy or Django, not {type(connection)}. "
        "For an asynchronous one, await arecord()."
    )


async def arecord(connection: Any, values: dict[str, object]) -> int:
    if _is(connection, "sqlalchemy.ext.asyncio", "async_scoped_session"):
        connection = connection()
    if _is(connection, "sqlalchemy.ext.asyncio", "AsyncSession", "AsyncConnection"):
        return int(await connection.run_sync(record, values))
    if _is(connection, "psycopg", "AsyncConnection"):
        _require_transaction(connection)
        return int((await connection.execute(_PYFORMAT, values)).rowcount)
    raise TypeError(
        f"arecord() takes an asynchronous connection of psycopg or SQLAlchemy, not {type(connection)}. "
        "For a synchronous one, call record()."
    )


def _is(connection: object, module: str, *classes: str) -> bool:
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(connection, tuple(getattr(loaded, name) for name in classes))


def _require_transaction(driver: Any, adapter: Any = None) -> None:
    """In autocommit the mark and the work would commit apart, which is the gap that this mode closes."""
    autocommit = getattr(adapter or driver, "autocommit", None) is True
    if hasattr(driver, "in_transaction"):  # sqlite3, aiosqlite
        inside = driver.in_transaction
        autocommit = autocommit or driver.isolation_level is None
    else:
        inside = hasattr(driver, "info") and driver.info.transaction_status != 0
    if autocommit and not inside:
        raise TransactionError("The connection is in autocommit. Record inside the work's own transaction.")
