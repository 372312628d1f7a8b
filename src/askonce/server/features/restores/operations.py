"""Reviewing a restored database, and letting it send."""

from askonce.db import Connection
from askonce.protocol.admin import HeartbeatUrl, OwnedCredential, Restored
from askonce.protocol.passkeys import fingerprint
from askonce.protocol.responses import Reviewer
from askonce.server.core import admin_log, credentials, directory, passkeys
from askonce.server.core.callers import ADMINS, Caller
from askonce.server.core.commit import Commit
from askonce.server.core.context import Context, allow
from askonce.server.core.replies import Reply
from askonce.server.features.watches import store as watches
from askonce.server.outbox import hold


@allow(ADMINS)
async def review(context: Context[Caller]) -> Restored:
    """Read whether deliveries are held since a restore, and every credential that works."""
    return await context.read(lambda db, _: _describe(db))


@allow(ADMINS)
async def resume(context: Context[Caller]) -> Reply[Restored]:
    """Send webhooks and notifications again after a restore, beginning with those that waited."""

    def run(commit: Commit, caller: Caller) -> Reply[Restored]:
        if admin_log.is_held(commit.db):
            commit.log(caller, admin_log.RESUMED, {"waiting": hold.waiting(commit.db)})
            hold.end(commit)
        return Reply.of(_describe(commit.db))

    return await context.transact(run)


def _describe(db: Connection) -> Restored:
    source_names = {source.id: source.name for source in directory.sources(db)}
    people, every_passkey = [one for one in directory.people(db) if one.is_active], passkeys.every(db)
    held = [
        OwnedCredential(owner.id, owner.email, one.id, "passkey", one.name, fingerprint(one.public_key)[-4:])
        for owner in people
        for one in every_passkey
        if one.person_id == owner.id
    ]
    return Restored(
        is_held=admin_log.is_held(db),
        deliveries_waiting=hold.waiting(db),
        credentials=[*credentials.all_working(db, db.now_ms()), *held],
        heartbeat_urls=[
            HeartbeatUrl(one.id, one.plan.name, source_names[one.source_id], one.token.prefix)
            for one in watches.unarchived(db)
            if one.token
        ],
        people=[Reviewer(one.id, one.email, one.display_name) for one in people],
    )
