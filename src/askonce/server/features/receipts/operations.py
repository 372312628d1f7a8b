"""The keys that receipts are signed with."""

from askonce.protocol.errors import Code, Refusal
from askonce.protocol.receipts import KeySet
from askonce.server.core.callers import ADMINS, EVERYONE, Caller
from askonce.server.core.commit import Commit
from askonce.server.core.context import Context, allow
from askonce.server.core.replies import Reply
from askonce.server.features.receipts import store


@allow(EVERYONE)
async def public_keys(context: Context[Caller]) -> KeySet:
    """The public keys that verify receipts, newest first."""
    return KeySet(await context.service.read(store.published))


@allow(ADMINS)
async def rotate_key(context: Context[Caller]) -> Reply[KeySet]:
    """Sign receipts with a new key from now on. The old keys stay published."""

    def run(commit: Commit, caller: Caller) -> Reply[KeySet]:
        store.add(commit.db, commit.vault, commit.now_ms)
        keys = store.published(commit.db)
        commit.log(caller, "receipt_key.rotated", {"kid": keys[0].kid})
        return Reply.of(KeySet(keys))

    return await context.transact(run)


@allow(ADMINS)
async def withdraw_key(context: Context[Caller], kid: str) -> Reply[KeySet]:
    """Stop publishing an old key, so that the receipts it signed no longer verify."""

    def run(commit: Commit, caller: Caller) -> Reply[KeySet]:
        signing, *older = store.published(commit.db)
        if kid == signing.kid:
            raise Refusal(Code.INVALID_STATE, "This key signs new receipts; rotate first.")
        if kid not in (key.kid for key in older):
            raise Refusal(Code.NOT_FOUND, "There is no such receipt key.")
        store.remove(commit.db, kid)
        commit.log(caller, "receipt_key.withdrawn", {"kid": kid})
        return Reply.of(KeySet(store.published(commit.db)))

    return await context.transact(run)
