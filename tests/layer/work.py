"""The one handler that every framework under test serves. Its query string says what it does.

Runs are counted, and handlers are let go, through files, so both outlast a killed process.
"""

import asyncio
import gzip
import hashlib
import os
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import aiosqlite
import asyncpg
import psycopg
import psycopg2
import sqlalchemy
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from askonce.idempotency import current

FOLDER = Path(os.environ.get("RIG_FOLDER", "."))
BINARY = bytes(range(256))


def identify(headers):
    """`Bearer a` and `Bearer a.refreshed` are one user. None if the token is missing or revoked."""
    token = headers.get("authorization", "").removeprefix("Bearer ")
    if not token or (FOLDER / f"{token}.revoked").exists():
        return None
    return token.partition(".")[0], headers.get("x-tenant", "default")


def count_run(name):
    with (FOLDER / f"{name}.runs").open("ab", buffering=0) as runs:
        runs.write(b".")
        return runs.tell()


def hold(name, run):
    (FOLDER / f"{name}.{run}.held").touch()
    give_up_at = time.monotonic() + 120
    while not (FOLDER / f"{name}.{run}.go").exists() and time.monotonic() < give_up_at:
        time.sleep(0.1)


def work(query, body):
    """The status, the headers, and the body or its chunks."""
    name, shape = query["name"], query.get("shape")
    run = count_run(name)
    if "irreversible" in query:
        current().irreversible()
    if str(run) in query.get("hold", ""):
        hold(name, run)
    if run == 1 and "fail" in query:
        if query["fail"] == "raise":
            raise RuntimeError("the handler failed")
        return int(query["fail"]), {}, b"failed"
    text = f"{name} run {run} got {hashlib.sha256(body).hexdigest()}".encode()
    match shape:
        case "empty":
            return 204, {}, b""
        case "redirect":
            return 303, {"Location": "/orders/7"}, b""
        case "binary":
            return 200, {"Content-Type": "application/octet-stream"}, BINARY
        case "gzip":
            return 200, {"Content-Encoding": "gzip"}, gzip.compress(text)
        case "cookie":
            return 201, {"Set-Cookie": "session=secret", "X-Order": "7"}, text
        case "large":
            return 201, {}, text + BINARY * 8192
        case "huge":
            return 201, {}, BINARY * 12_000
        case "stream" | "held-stream" | "broken-stream":
            return 200, {}, _stream(name, run, shape)
    return 201, {"Content-Type": "text/plain"}, text


def _stream(name, run, shape):
    yield b"first " * 200
    if shape == "held-stream":
        hold(name, run)
    if shape == "broken-stream":
        raise RuntimeError("the stream broke")
    for _ in range(20):
        yield b"more " * 1000
    yield b"last"


def write_row(query, url, respond):
    """A transactional handler. Its first run holds at the point that the query names."""
    name, run = query["name"], count_run(query["name"])
    insert, response = f"INSERT INTO written VALUES ('{name}')", respond(f"run {run}")

    def reached(point):
        if run == 1 and query.get("hold") == point:
            hold(name, run)
        if run == 1 and query.get("fail") == point:
            raise RuntimeError("the handler failed")

    def in_transaction(connection, execute):
        execute(insert)
        reached("work")
        current().record(connection, response)
        reached("record")

    async def in_async_transaction(connection, statement):
        await connection.execute(statement)
        reached("work")
        await current().arecord(connection, response)
        reached("record")

    async def with_psycopg():
        async with await psycopg.AsyncConnection.connect(url) as connection:
            await in_async_transaction(connection, insert)

    async def with_asyncpg():
        async with (
            asyncpg.create_pool(url, min_size=1) as pool,
            pool.acquire() as connection,
            connection.transaction(),
        ):
            await in_async_transaction(connection, insert)

    async def with_aiosqlite():
        async with aiosqlite.connect(url.removeprefix("sqlite:///")) as connection:
            await in_async_transaction(connection, insert)
            await connection.commit()

    async def with_sqlalchemy(url):
        engine = create_async_engine(url, poolclass=sqlalchemy.NullPool)
        async with AsyncSession(engine) as session, session.begin():
            await in_async_transaction(session, sqlalchemy.text(insert))

    reached("start")
    match query["driver"]:
        case "sqlite3":
            with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection, connection:
                in_transaction(connection, connection.execute)
        case "psycopg":
            with psycopg.connect(url) as connection:
                in_transaction(connection, connection.execute)
        case "sqlalchemy":
            with (
                Session(sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)) as session,
                session.begin(),
            ):
                in_transaction(session, lambda text: session.execute(sqlalchemy.text(text)))
        case "django":
            from django.db import connections, transaction

            with transaction.atomic(using=url), connections[url].cursor() as cursor:
                in_transaction(connections[url], cursor.execute)
        case "psycopg-async":
            asyncio.run(with_psycopg())
        case "sqlalchemy-async":
            asyncio.run(with_sqlalchemy(url.replace("sqlite", "sqlite+aiosqlite", 1)))
        case "sqlalchemy-asyncpg":
            asyncio.run(with_sqlalchemy(url.replace("postgresql", "postgresql+asyncpg", 1)))
        case "asyncpg":
            asyncio.run(with_asyncpg())
        case "aiosqlite":
            asyncio.run(with_aiosqlite())
        case "psycopg2":
            with closing(psycopg2.connect(url)) as connection, connection, connection.cursor() as cursor:
                in_transaction(connection, cursor.execute)
    reached("commit")
    return response
