"""Growing the chain behind the write path. Any server seals what any server has queued."""

import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from askonce.db import Connection, Row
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

_decode_block = msgspec.json.Decoder(Block).decode
log = logging.getLogger(__name__)


class _Tip(NamedTuple):
    """The last row of the chain."""

    number: int
    block: Block | None
    is_intact: bool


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
    _append(tx, vault, _Tip(-1, None, is_intact=True), [], now_ms)
    for entries in _stored(tx):
        unsealed.add(tx, vault, [chain.link_of(entry) for entry in entries])
        _seal(tx, vault, now_ms)


async def keep_sealing(service: Service) -> float:
    await seal_all(service)
    return _EVERY_SECONDS


async def seal_all(service: Service) -> Block:
    """Seal what has been committed so far, and give the last block, which is known to be the server's own."""

    def look(db: Connection) -> tuple[str | None, Block | None]:
        """The queue first: what another server takes from it meanwhile is then in the block."""
        [(newest_id,)] = db.execute("SELECT max(id) FROM unsealed")
        tip = _tip(db, service.vault)
        return newest_id, tip.block if tip.is_intact else None

    def run(commit: Commit, caller: Caller) -> Reply[tuple[Block, bool]]:
        last = _seal(commit.db, commit.vault, commit.now_ms)
        left = commit.db.execute("SELECT 1 FROM unsealed WHERE id <= ? LIMIT 1", newest_id or "")
        return Reply.of((last, bool(left)))

    newest_id, last = await service.read(look)
    has_more = newest_id is not None
    while has_more or last is None:
        reply = await Context(service, OPERATOR).transact(run, lock="chain")
        last, has_more = reply.read(tuple[Block, bool])
    return last


def read_block(stored: str) -> Block | None:
    """None if it has been damaged."""
    try:
        return _decode_block(stored)
    except msgspec.DecodeError:
        return None


def _seal(tx: Connection, vault: Vault, now_ms: int) -> Block:
    """One block, if there is anything to say. Returns the last."""
    sql = "SELECT id, signature, earliest_ms, latest_ms, are_retirements, links FROM unsealed"
    taken: list[str] = []
    genuine: list[Row] = []
    size = 0
    for row_id, signature, *row in tx.execute(f"{sql} ORDER BY id LIMIT ?", _ROWS_AT_ONCE):
        taken.append(row_id)
        if signature == unsealed.signature(vault, *row):
            genuine.append(tuple(row))
        else:
            log.error("Links that no server had signed were left out of the audit chain")
        if (size := size + len(row[-1])) > _BLOCK_BYTES:
            break
    tx.execute_wanted("DELETE FROM unsealed WHERE id IN (SELECT wanted FROM batch)", taken)
    tip = _tip(tx, vault)
    if tip.block and tip.is_intact and not genuine:
        return tip.block
    return _append(tx, vault, tip, genuine, now_ms)


def _append(tx: Connection, vault: Vault, tip: _Tip, rows: Sequence[Row], now_ms: int) -> Block:
    if not tip.is_intact:
        log.error("The audit chain has been altered in the database. Exports will say so")
    links, last = "".join(row[3] for row in rows), tip.block
    block = Block(
        number=tip.number + 1,
        previous_hash=last.hash if last else "",
        sealed_at_ms=now_ms,
        links_hash=chain.hash_of_links(links),
        earliest_ms=min((row[0] for row in rows), default=now_ms),
        latest_so_far_ms=max([last.latest_so_far_ms if last else 0, *(row[1] for row in rows)]),
        has_retirements=any(row[2] for row in rows),
        follows_break=not tip.is_intact,
    )
    tx.execute(
        "INSERT INTO chain VALUES (?, ?, ?, ?, ?)",
        *(block.number, block.latest_so_far_ms, vault.sign("block", block.hash.encode())),
        *(msgspec.json.encode(block).decode(), links),
    )
    return block


def _tip(db: Connection, vault: Vault) -> _Tip:
    """Without the signature, a server would vouch for a past that someone had rewritten and hashed anew."""
    sql = "SELECT number, signature, block FROM chain ORDER BY number DESC LIMIT 1"
    for number, signature, stored in db.execute(sql):
        block = read_block(stored)
        is_own = block and block.number == number and signature == vault.sign("block", block.hash.encode())
        return _Tip(number, block, bool(is_own))
    return _Tip(-1, None, is_intact=False)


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
