"""A passkey's part in a decision: the challenge that it is given, and the check of its answer."""

from typing import NamedTuple

from msgspec.structs import asdict

from askonce.db import Connection
from askonce.protocol.errors import Code, Refusal, invalid
from askonce.protocol.fields import JsonObject
from askonce.protocol.requests import Assertion, Decide
from askonce.protocol.signatures import Signature, challenge
from askonce.server.core import passkeys
from askonce.server.core.callers import OPERATOR, REVIEWERS, Caller, PersonCaller
from askonce.server.core.commit import Commit
from askonce.server.core.context import Context, allow
from askonce.server.core.lookups import Lookups
from askonce.server.core.replies import Reply
from askonce.server.features.accounts.operations.passkeys import report_copy
from askonce.server.features.actions.rules.deciding import statement_of
from askonce.server.features.actions.rules.reviewers import VOTED, require_visible
from askonce.server.features.actions.rules.signing import Signed
from askonce.server.features.actions.rules.state import ActionRecord
from askonce.server.features.actions.store import actions
from askonce.server.features.passkeys import ceremonies


class Checked(NamedTuple):
    signature: Signature
    #: As it is after this use.
    passkey: passkeys.StoredPasskey


@allow(REVIEWERS)
async def options_for(context: Context[PersonCaller], action_id: str, body: Decide) -> JsonObject | None:
    """What the browser passes to the person's authenticator. `None` for a no, which needs no passkey."""
    settings = context.service.settings

    def read(db: Connection, caller: PersonCaller) -> JsonObject | None:
        if (statement := statement_of(_visible(db, caller, action_id), body)).verdict == "rejected":
            return None
        ceremonies.relying_party(settings)
        if not (held := ceremonies.usable_by(db, settings, caller.person.id)):
            raise Refusal(Code.PASSKEY_REQUIRED, "You have no passkey. Add one under your account first.")
        return ceremonies.signing_options(settings, challenge(statement), held)

    return await context.read(read)


async def check(
    context: Context[Caller], action_id: str, body: Decide, assertion: Assertion
) -> Checked | Refusal:
    """The costly part, away from the writer.

    A refusal waits for the commit, where a retry of a decision that took effect is replayed instead.
    """

    def read(db: Connection, caller: Caller) -> Checked | Refusal:
        if not isinstance(caller, PersonCaller):
            return invalid("signature", "is a person's; a test key needs none.")
        given, person_id = asdict(assertion), caller.person.id
        try:
            statement = statement_of(action := _visible(db, caller, action_id), body)
            counted = action.voting.signatures if action.voting else ()
            if any(one.signature == assertion.signature for one in counted):
                return Refusal(Code.ALREADY_VOTED, VOTED.reason)  # Its count would pass for a copy's.
            passkey = ceremonies.check(
                db, context.service.settings, assertion, challenge(statement), person_id
            )
        except Refusal as refusal:
            return refusal
        return Checked(Signature(statement=statement, user_id=person_id, **given), passkey)

    if isinstance(checked := await context.read(read), ceremonies.CopiedError):
        await _tell_its_owner(Context(context.service, OPERATOR), checked.passkey)
    return checked


def bound(db: Connection, checked: Checked | Refusal, action: ActionRecord, body: Decide) -> Signed:
    """In the commit: it signs this answer to the Action as it now is, and its passkey is still held."""
    statement = statement_of(action, body)
    if isinstance(checked, Refusal):
        raise checked
    if statement != checked.signature.statement:
        raise Refusal(Code.ACTION_CHANGED, "This Action changed while you were signing. Read it again.")
    held = passkeys.find(db, checked.passkey.credential_id)
    if held is None or held.id != checked.passkey.id:
        raise Refusal(Code.FORBIDDEN, "That passkey has just been removed; choose another.")
    age_ms = max(0, (checked.passkey.used_at_ms or 0) - held.created_at_ms)
    return Signed(checked.signature, held.name, held.id, age_ms // 1000)


async def _tell_its_owner(context: Context[Caller], copied: passkeys.StoredPasskey) -> None:
    def run(commit: Commit, caller: Caller) -> Reply[None]:
        report_copy(context, commit, copied)
        return Reply.of(None)

    await context.transact(run)


def _visible(db: Connection, caller: Caller, action_id: str) -> ActionRecord:
    return require_visible(caller, actions.get(db, action_id), Lookups(db))
