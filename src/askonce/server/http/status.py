"""What a caller can learn about the server and about itself."""

import asyncio

from askonce.db import Connection
from askonce.protocol.errors import Code, Refusal
from askonce.protocol.responses import Health, Identity
from askonce.server.core import moved
from askonce.server.core.callers import EVERYONE, PEOPLE, SOURCES, Caller, PersonCaller, SourceCaller
from askonce.server.core.commit import Commit
from askonce.server.core.context import Context, allow
from askonce.server.core.replies import Reply
from askonce.server.core.version import VERSION
from askonce.server.http.route import Route

_READY_SECONDS = 3


@allow(EVERYONE)
async def health(context: Context[Caller]) -> Health:
    """Whether the process is up. It does not touch the database."""
    return Health("ok", context.service.engine, VERSION)


@allow(EVERYONE)
async def ready(context: Context[Caller]) -> Health:
    """Whether to send this server requests.

    503 while it is stopping, and while a read or a write fails or takes over three seconds.
    """
    service = context.service
    if service.signals.draining:
        raise Refusal(Code.UNAVAILABLE, "This server is stopping.")
    try:
        async with asyncio.timeout(_READY_SECONDS):
            if await service.read(moved.is_sealed):
                raise Refusal(Code.UNAVAILABLE, moved.NOTICE)
            await context.change(_write_nothing)
    except TimeoutError:
        raise Refusal(Code.UNAVAILABLE, "The database is not answering in time.") from None
    return Health("ready", service.engine, VERSION)


def _write_nothing(commit: Commit, caller: Caller) -> Reply[None]:
    """A standby, or a database that has been made read-only, refuses even this."""
    commit.db.send("DELETE FROM schema_migrations WHERE version < 0")
    return Reply.of(None)


@allow(SOURCES | PEOPLE)
async def whoami(context: Context[SourceCaller | PersonCaller]) -> Identity:
    """Whom this key or token belongs to."""

    def read(db: Connection, caller: SourceCaller | PersonCaller) -> Identity:
        if isinstance(caller, SourceCaller):
            source = caller.source
            return Identity(type="source", id=source.id, name=source.name, environment=caller.environment)
        return Identity(
            type="user",
            id=caller.person.id,
            name=caller.person.email,
            is_admin=caller.person.is_admin,
            is_auditor=caller.person.is_auditor,
        )

    return await context.read(read)


ROUTES = [
    Route("GET", "/v1/whoami", whoami),
    Route("GET", "/health", health, wrapped=False),
    Route("GET", "/ready", ready, wrapped=False),
]
