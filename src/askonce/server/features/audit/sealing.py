"""Growing the chain behind the write path. Any server seals what any server has queued."""

import logging
from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from askonce.db import Columns, Connection, Row
from askonce.protocol import chain
from askonce.protocol.admin import AuditEntry
from askonce.protocol.chain import Block
from askonce.server.core import unsealed
from askonce.server.core.callers import OPERATOR, Caller
from askonce.server.core.commit import Commit
from askonce.server.core.context import Context
from askonce.server.core.replies import Reply
from askonce.server.core.service import Service
from askonce.server.core.vault import Vault
from askonce.server.features.actions.rules.state import Change
from askonce.server.features.audit import store

_EVERY_SECONDS = 1.0
_ROWS_AT_ONCE = 100
_BLOCK_BYTES = 256 * 1024
_PAGE = 500
_ID = Columns(wanted=str)

decode_block = msgspec.json.Decoder(Block).decode
log = logging.getLogger(__name__)


def queue(commit: Commit, changes: Sequence[Change]) -> None:
    """Each link is that of the entry which an export will make of the event."""
    links = []
    for change in changes:
        if (event := change.event) and not change.is_repeat:
            action, data = change.after, event.data
            if "content_fingerprint" in data:
                data = {name: value for name, value in data.items() if name != "content_fingerprint"}
            receipt = action.closing.receipt if action.closing and event.type == "action.resolved" else None
            about = action.id, event.action_version, action.content_fingerprint, receipt
            links.append(
                chain.link(
                    event.id,
                    action.updated_at_ms,
                    event.type,
                    event.actor,
                    data,
                    action.source_id,
                    action.environment,
                    about,
                )
            )
    unsealed.add(commit.db, commit.vault, links)


def begin(tx: Connection, vault: Vault) -> None:
    """Start the chain, with whatever the record already holds. Its first block says when that was."""
    if tx.execute("SELECT 1 FROM chain LIMIT 1"):
        return
    tx.execute("DELETE FROM unsealed")
    now_ms = tx.now_ms()
    _append(tx, vault, [], now_ms, is_first=True)
    for entries in _stored(tx):
        unsealed.add(tx, vault, [chain.link_of(entry) for entry in entries])
        _seal(tx, vault, now_ms)


async def keep_sealing(service: Service) -> float:
    await seal_all(service)
    return _EVERY_SECONDS


async def seal_all(service: Service) -> Block:
    """Seal what has been committed so far, and give the last block, which is known to be the server's own."""

    def look(db: Connection) -> tuple[int, Block | None]:
        last, is_intact = _last(db, service.vault)
        return db.execute("SELECT count(*) FROM unsealed")[0][0], last if is_intact else None

    def run(commit: Commit, caller: Caller) -> Reply[tuple[int, Block | None]]:
        return Reply.of((_seal(commit.db, commit.vault, commit.now_ms), _last(commit.db, commit.vault)[0]))

    waiting, last = await service.read(look)
    while waiting > 0 or last is None:
        reply = await Context(service, OPERATOR).transact(run, lock="chain")
        sealed, last = reply.read(tuple[int, Block])
        waiting = waiting - sealed if sealed else 0
    return last


def _seal(tx: Connection, vault: Vault, now_ms: int) -> int:
    """One block. Returns how many rows of the queue it took."""
    sql = "SELECT id, signature, earliest_ms, latest_ms, are_retirements, links FROM unsealed"
    taken: list[Row] = []
    genuine: list[Row] = []
    size = 0
    for row_id, signature, *row in tx.execute(f"{sql} ORDER BY id LIMIT ?", _ROWS_AT_ONCE):
        taken.append((row_id,))
        if signature == unsealed.signature(vault, *row):
            genuine.append(tuple(row))
        else:
            log.error("Links that no server had signed were left out of the audit chain")
        if (size := size + len(row[-1])) > _BLOCK_BYTES:
            break
    tx.execute_batch("DELETE FROM unsealed WHERE id IN (SELECT wanted FROM batch)", _ID, taken)
    if taken or not _last(tx, vault)[1]:
        _append(tx, vault, genuine, now_ms)
    return len(taken)


def _append(
    tx: Connection, vault: Vault, rows: Sequence[Row], now_ms: int, *, is_first: bool = False
) -> None:
    last, is_intact = _last(tx, vault)
    if follows_break := not (is_first or is_intact):
        log.error("The audit chain has been altered in the database. Exports will say so")
    links = "".join(row[3] for row in rows)
    block = Block(
        number=last.number + 1 if last else 0,
        previous_hash=last.hash if last else "",
        sealed_at_ms=now_ms,
        links_hash=chain.hash_of_links(links),
        earliest_ms=min((row[0] for row in rows), default=now_ms),
        latest_so_far_ms=max([last.latest_so_far_ms if last else 0, *(row[1] for row in rows)]),
        has_retirements=any(row[2] for row in rows),
        follows_break=follows_break,
    )
    tx.execute(
        "INSERT INTO chain VALUES (?, ?, ?, ?, ?)",
        *(block.number, block.latest_so_far_ms, vault.sign("block", block.hash.encode())),
        *(msgspec.json.encode(block).decode(), links),
    )


def _last(db: Connection, vault: Vault) -> tuple[Block | None, bool]:
    """Without the signature, a server would vouch for a past that someone had rewritten and hashed anew."""
    for signature, stored in db.execute("SELECT signature, block FROM chain ORDER BY number DESC LIMIT 1"):
        block = decode_block(stored)
        return block, signature == vault.sign("block", block.hash.encode())
    return None, False


def _stored(db: Connection) -> Iterator[list[AuditEntry]]:
    live, test = (store.Selection(0, 2**47, environment, "") for environment in ("live", "test"))
    last_id = ""
    while changes := store.changes_after(db, live, last_id, _PAGE):
        yield [step.entry for step in changes]
        last_id = changes[-1].entry.id
    for selection in (live, test):
        last = None
        while events := store.steps_after(db, selection, last, _PAGE):
            yield [replace(step.entry, content=None) for step in store.with_content(db, events)]
            last = events[-1]
