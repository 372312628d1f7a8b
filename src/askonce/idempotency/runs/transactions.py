"""Marks a key done on the application's own connection, so that the mark commits with the work."""

import re
import sqlite3
from typing import Any

from askonce.idempotency.errors import TransactionError
from askonce.idempotency.runs.foreign import is_a, loaded

_NAMED = """
    UPDATE askonce_keys
    SET state = 'done', key = :key, operation = :operation, result = :result, expires_at_ms = :expiry
    WHERE id = :id AND owner = :owner AND state = 'running'
"""
_PLACE = re.compile(r":(\w+)")
_PYFORMAT = _PLACE.sub(r"%(\1)s", _NAMED)
_ORDER = _PLACE.findall(_NAMED)
_NUMBERED = _PLACE.sub(lambda place: f"${_ORDER.index(place[1]) + 1}", _NAMED)


def record(connection: Any, values: dict[str, object]) -> int:
    """The number of rows changed: 0 if the key is no longer this run's."""
    if is_a(connection, "sqlalchemy.orm.Session", "sqlalchemy.orm.scoped_session"):
        connection = connection.connection()
    if is_a(connection, "sqlalchemy.engine.Connection"):
        if not connection.in_transaction():
            connection.begin()
        pooled = connection.connection
        _require_transaction(pooled.driver_connection, pooled.dbapi_connection)
        return int(connection.execute(loaded("sqlalchemy.text")(_NAMED), values).rowcount)
    if isinstance(connection, sqlite3.Connection):
        _require_transaction(connection)
        return connection.execute(_NAMED, values).rowcount
    if is_a(connection, "psycopg.Connection", "psycopg2.extensions.connection"):
        _require_transaction(connection)
    elif not hasattr(connection, "in_atomic_block"):  # Django's, or the proxy that stands for it.
        raise TypeError(
            "record() takes a connection of sqlite3, psycopg, psycopg2, SQLAlchemy or Django, "
            f"not {type(connection)}. For an asynchronous one, await arecord()."
        )
    elif not connection.in_atomic_block:
        raise TransactionError("Call record() inside transaction.atomic(), with the work itself.")
    with connection.cursor() as cursor:
        cursor.execute(_PYFORMAT, values)
        return int(cursor.rowcount)


async def arecord(connection: Any, values: dict[str, object]) -> int:
    if is_a(connection, "sqlalchemy.ext.asyncio.async_scoped_session"):
        connection = connection()
    if is_a(connection, "sqlalchemy.ext.asyncio.AsyncSession", "sqlalchemy.ext.asyncio.AsyncConnection"):
        return int(await connection.run_sync(record, values))
    if is_a(connection, "psycopg.AsyncConnection", "aiosqlite.Connection"):
        _require_transaction(connection)
        sql = _NAMED if is_a(connection, "aiosqlite.Connection") else _PYFORMAT
        return int((await connection.execute(sql, values)).rowcount)
    if is_a(connection, "asyncpg.Connection"):  # What a pool lends passes for one.
        _require_transaction(connection)
        status = await connection.execute(_NUMBERED, *[values[name] for name in _ORDER])
        return int(status.removeprefix("UPDATE "))
    raise TypeError(
        "arecord() takes a connection of asyncpg or aiosqlite, or an asynchronous one of psycopg or "
        f"SQLAlchemy, not {type(connection)}. For a synchronous one, call record()."
    )


def lacks_the_table(error: Exception) -> bool:
    """Drivers and the libraries around them have no class of error in common, but keep the message."""
    return re.search(r'"askonce_keys" does not exist|no such table: askonce_keys', str(error)) is not None


def _require_transaction(driver: Any, adapter: Any = None) -> None:
    """In autocommit the mark and the work would commit apart, which is the gap that this mode closes."""
    autocommit = getattr(adapter or driver, "autocommit", None) is True
    if hasattr(driver, "in_transaction"):  # sqlite3, aiosqlite
        inside = driver.in_transaction
        autocommit = autocommit or driver.isolation_level is None
    elif hasattr(driver, "is_in_transaction"):  # asyncpg, which begins none unless SQLAlchemy does it.
        inside = driver.is_in_transaction()
        autocommit = autocommit or adapter is None
    else:
        inside = hasattr(driver, "info") and driver.info.transaction_status != 0
    if autocommit and not inside:
        raise TransactionError("The connection is in autocommit. Record inside the work's own transaction.")
