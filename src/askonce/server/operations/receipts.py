"""The keys that receipts are signed with."""

from askonce.protocol.errors import Code, Refusal
from askonce.protocol.receipts import KeySet
from askonce.server.operations.context import Context, allow
from askonce.server.rules.callers import ADMINS, EVERYONE, Caller
from askonce.server.store import receipt_keys
from askonce.server.unit import Unit
from askonce.server.writes import Reply


@allow(EVERYONE)
async def public_keys(context: Context[Caller]) -> KeySet:
    """The public keys that verify receipts, newest first."""
    return KeySet(await context.service.read(receipt_keys.published))


@allow(ADMINS)
async def rotate_key(context: Context[Caller]) -> Reply[KeySet]:
    """Sign receipts with a new key from now on. The old keys stay published."""

    def run(unit: Unit, caller: Caller) -> Reply[KeySet]:
        receipt_keys.add(unit.db, unit.vault, unit.now_ms)
        keys = receipt_keys.published(unit.db)
        unit.log(caller, "receipt_key.rotated", {"kid": keys[0].kid})
        return Reply.of(KeySet(keys))

    return await context.transact(run)


@allow(ADMINS)
async def withdraw_key(context: Context[Caller], kid: str) -> Reply[KeySet]:
    """Stop publishing an old key, so that the receipts it signed no longer verify."""

    def run(unit: Unit, caller: Caller) -> Reply[KeySet]:
        signing, *older = receipt_keys.published(unit.db)
        if kid == signing.kid:
            raise Refusal(Code.INVALID_STATE, "This key signs new receipts; rotate first.")
        if kid not in (key.kid for key in older):
            raise Refusal(Code.NOT_FOUND, "There is no such receipt key.")
        receipt_keys.remove(unit.db, kid)
        unit.log(caller, "receipt_key.withdrawn", {"kid": kid})
        return Reply.of(KeySet(receipt_keys.published(unit.db)))

    return await context.transact(run)
