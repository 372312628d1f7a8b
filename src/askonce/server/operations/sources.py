"""Managing Sources."""

import os
from base64 import b64encode

from askonce.db import UniqueViolationError
from askonce.protocol.admin import AddSource, NewSource
from askonce.protocol.errors import Code, Refusal
from askonce.server.ids import new_id
from askonce.server.operations.context import Context, allow
from askonce.server.rules.callers import ADMINS, Caller, Source
from askonce.server.store import credentials, sources
from askonce.server.unit import Unit
from askonce.server.writes import Reply


@allow(ADMINS)
async def add(context: Context[Caller], body: AddSource) -> Reply[NewSource]:
    """Add a Source, with a live key, a test key and a webhook secret."""

    def run(unit: Unit, caller: Caller) -> Reply[NewSource]:
        source = Source(new_id("src", unit.now_ms), body.name.strip(), body.policy)
        webhook_secret = b"whsec_" + b64encode(os.urandom(32))
        try:
            sources.add(unit.db, source, unit.vault.seal(webhook_secret), unit.now_ms)
        except UniqueViolationError:
            raise Refusal(Code.ALREADY_EXISTS, f"There is already a Source named {source.name}.") from None
        live_key = credentials.issue(unit.db, "live", source.id, unit.now_ms)
        test_key = credentials.issue(unit.db, "test", source.id, unit.now_ms)
        unit.log(caller, "source.created", {"source_id": source.id, "name": source.name})
        return Reply.of(NewSource(source.id, live_key, test_key, webhook_secret.decode()), 201)

    return await context.transact(run)
