"""Sending the chain's latest hash beyond the reach of whoever holds the database and its secret key."""

import logging
from collections.abc import Sequence
from functools import partial

from askonce.db import Connection
from askonce.protocol.chain import Block, ChainStatus, Checkpoint, SendCheckpoints
from askonce.protocol.errors import invalid
from askonce.protocol.fields import from_ms
from askonce.server.core.callers import ADMINS, AUDITORS, OPERATOR, Caller
from askonce.server.core.commit import Commit
from askonce.server.core.context import Context, allow
from askonce.server.core.replies import Reply
from askonce.server.core.service import Service
from askonce.server.core.vault import Vault
from askonce.server.features.audit.sealing import read_block, seal_all
from askonce.server.features.notifications import sending
from askonce.server.features.notifications.rules.messages import Message
from askonce.server.features.notifications.store import destinations
from askonce.server.features.receipts import store as keys
from askonce.server.outbox import store as outbox
from askonce.server.outbox.channels import Channel, ClientOf, Send
from askonce.server.outbox.pacing import SendResult
from askonce.server.outbox.store import Parcel, Queued

_LOG = "log"
_LOOK_EVERY_SECONDS = 10.0
# A place gets one only if the chain has changed. Neither a clock nor a chain that has gone back holds it up.
_DUE = f"""
    SELECT place FROM checkpoint_places
    WHERE number <> ? AND abs(told_at_ms - ?) >= CASE place WHEN '{_LOG}' THEN 60000 ELSE 3600000 END
"""

log = logging.getLogger(__name__)


@allow(AUDITORS)
async def status(context: Context[Caller]) -> ChainStatus:
    """Read a checkpoint of everything so far, and where checkpoints are sent."""
    last = await seal_all(context.service)
    return await context.read(lambda db, _: _status(db, context.service.vault, last))


@allow(ADMINS)
async def send_to(context: Context[Caller], body: SendCheckpoints) -> Reply[ChainStatus]:
    """Send a checkpoint to this destination every hour in which the record has grown."""
    last = await seal_all(context.service)

    def run(commit: Commit, caller: Caller) -> Reply[ChainStatus]:
        tx, chosen = commit.db, body.destination_id
        tx.execute("DELETE FROM checkpoint_places WHERE place <> ?", _LOG)
        if chosen:
            address = destinations.address(tx, chosen)
            if address is None or address.is_self_added:
                raise invalid("destination_id", "is no destination that an admin has added.")
            tx.execute("INSERT INTO checkpoint_places VALUES (?, -1, 0)", chosen)
        commit.log(caller, "checkpoints.redirected", {"destination_id": chosen})
        return Reply.of(_status(tx, commit.vault, last))

    return await context.transact(run, lock="chain")


async def publish(service: Service) -> float:
    last = await seal_all(service)

    def run(commit: Commit, caller: Caller) -> Reply[str | None]:
        checkpoint = _checkpoint(commit.db, commit.vault, last)
        places = [place for (place,) in commit.db.execute(_DUE, last.number, commit.now_ms)]
        for place in places:
            sql = "UPDATE checkpoint_places SET number = ?, told_at_ms = ? WHERE place = ?"
            commit.db.execute(sql, last.number, commit.now_ms, place)
            if place != _LOG:
                lane = f"{CHANNEL.name}_{place}"
                outbox.add(
                    commit, [Queued(lane, "checkpoint", commit.now_ms, recipient_id=place, note=checkpoint)]
                )
        return Reply.of(checkpoint if _LOG in places else None)

    if await service.read(lambda db: db.execute(_DUE, last.number, db.now_ms())):
        reply = await Context(service, OPERATOR).transact(run, lock="chain")
        if checkpoint := reply.read(object):
            log.info("The audit log so far: %s", checkpoint)
    return _LOOK_EVERY_SECONDS


def _checkpoint(db: Connection, vault: Vault, block: Block) -> str:
    unsigned = Checkpoint(block.number, block.sealed_at_ms, block.hash)
    return str(unsigned._replace(signature=keys.newest(db, vault).sign_message(unsigned.message())))


def _status(db: Connection, vault: Vault, last: Block) -> ChainStatus:
    [(first,)] = db.execute("SELECT block FROM chain ORDER BY number LIMIT 1")
    chosen = db.execute("SELECT id FROM checkpoint_places CROSS JOIN destinations WHERE id = place")
    return ChainStatus(
        began_at=from_ms((read_block(first) or last).sealed_at_ms),
        checkpoint=_checkpoint(db, vault, last),
        destination_id=chosen[0][0] if chosen else None,
    )


def _prepare(service: Service, parcels: Sequence[Parcel], client_of: ClientOf) -> list[Send]:
    async def send(parcel: Parcel) -> list[SendResult]:
        [due] = parcel.deliveries
        address = await service.read(lambda db: destinations.address(db, due.recipient_id or ""))
        if address is None:
            return [SendResult("skipped", "The destination has been removed.")]
        lines = ["Keep this. It shows if the record up to now is ever rewritten.", due.note or ""]
        message = Message("askonce audit checkpoint", lines, service.settings.public_url)
        return [await sending.send(service.vault.unseal(address.sealed_url).decode(), message, None)]

    return [partial(send, parcel) for parcel in parcels]


CHANNEL = Channel("chain", _prepare)
