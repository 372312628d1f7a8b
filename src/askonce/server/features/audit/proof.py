"""The end of a JSON Lines export: the part of the chain that bears on it, and the server's signature."""

from collections.abc import AsyncIterator
from functools import partial

import msgspec

from askonce.db import Connection
from askonce.protocol.admin import AuditEntry
from askonce.protocol.chain import Block, Ending, ExportedBlock, Statement
from askonce.protocol.fields import from_ms
from askonce.server.core import directory
from askonce.server.core.callers import SYSTEM, Caller
from askonce.server.core.context import Context
from askonce.server.features.audit.rules import Step, json_line
from askonce.server.features.audit.sealing import read_block, seal_all
from askonce.server.features.audit.store import Selection, former_names
from askonce.server.features.receipts import store as keys

_PAGE = 500
_CHUNK_BYTES = 1024 * 1024


async def lines(context: Context[Caller], scope: Selection, complete_to: int) -> AsyncIterator[bytes]:
    # Before the last block is chosen, so that no checkpoint from before this time is of a later block.
    made_at_ms = await context.read(lambda db, _: db.now_ms())
    last = await seal_all(context.service)

    def start(db: Connection, caller: Caller) -> int:
        """The block before the first that could matter, which shows that no earlier one does."""
        sql = """
            SELECT number FROM chain WHERE latest_so_far_ms < ?
            ORDER BY latest_so_far_ms DESC, number DESC LIMIT 1
        """
        return min(last.number, next((number for (number,) in db.execute(sql, scope.since_ms)), 0))

    def blocks(first: int, db: Connection, caller: Caller) -> tuple[bytes, int]:
        sql = "SELECT number, block FROM chain WHERE number >= ? AND number <= ? ORDER BY number LIMIT ?"
        chunk, number = bytearray(), last.number
        for number, stored in db.execute(sql, first, last.number, _PAGE):
            block, links = read_block(stored), None
            if block is None:  # The gap shows it.
                continue
            if block.bears_on(scope.since_ms, scope.until_ms):
                [(links,)] = db.execute("SELECT links FROM chain WHERE number = ?", number)
            chunk += _line(f"blk_{number}", "chain.block", block, ExportedBlock(block, links))
            if len(chunk) >= _CHUNK_BYTES:
                break
        return bytes(chunk), number + 1

    def ending(db: Connection, caller: Caller) -> bytes:
        names = {one.id: one.name for one in directory.sources(db) if scope.source_id in ("", one.id)}
        statement = Statement(
            **scope._asdict(),
            complete_to=complete_to,
            last_hash=last.hash,
            made_at_ms=made_at_ms,
            source_names=names,
            former_names=former_names(db, names),
        )
        signature = keys.newest(db, context.service.vault).sign_message(statement.message())
        return _line("end", "chain.end", last, Ending(statement, signature))

    number = await context.read(start)
    while number <= last.number:
        chunk, number = await context.read(partial(blocks, number))
        yield chunk
    yield await context.read(ending)


def _line(entry_id: str, kind: str, block: Block, data: object) -> bytes:
    """Shaped like any entry, so that a program which picks entries by type passes over it."""
    at = from_ms(block.sealed_at_ms)
    return json_line(
        Step(AuditEntry(id=entry_id, at=at, type=kind, actor=SYSTEM, data=msgspec.to_builtins(data)))
    )
