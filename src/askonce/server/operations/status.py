"""What a caller can learn about the server and about itself."""

from importlib.metadata import version

from askonce.db import Connection
from askonce.protocol.responses import Health, Identity
from askonce.server.operations.context import Context, allow
from askonce.server.rules.callers import EVERYONE, PEOPLE, SOURCES, Caller, PersonCaller, SourceCaller

VERSION = version("askonce")


@allow(EVERYONE)
async def health(context: Context[Caller]) -> Health:
    """Whether the process is up. It does not touch the database."""
    return Health("ok", context.service.engine, VERSION)


@allow(SOURCES | PEOPLE)
async def whoami(context: Context[SourceCaller | PersonCaller]) -> Identity:
    """Whom this key or token belongs to."""

    def read(db: Connection, caller: SourceCaller | PersonCaller) -> Identity:
        if isinstance(caller, SourceCaller):
            source = caller.source
            return Identity(type="source", id=source.id, name=source.name, environment=caller.environment)
        return Identity(
            type="user", id=caller.person.id, name=caller.person.email, is_admin=caller.person.is_admin
        )

    return await context.read(read)
