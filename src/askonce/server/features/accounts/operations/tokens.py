"""Personal tokens, with which a person uses the API and the command line.

No API route makes a token for an existing person: a stolen token could then outlive its own revocation.
"""

from askonce.db import Connection
from askonce.protocol.admin import Credential, NewSecret, OwnedCredential
from askonce.protocol.errors import Code, Refusal
from askonce.protocol.people import AddToken
from askonce.protocol.responses import Page
from askonce.server.core import credentials, notices
from askonce.server.core.callers import ADMINS, AUDITORS, PEOPLE, Caller, PersonCaller
from askonce.server.core.commit import Commit
from askonce.server.core.context import Context, allow
from askonce.server.core.replies import Reply
from askonce.server.features.accounts import ways_in
from askonce.server.features.accounts.operations import people
from askonce.server.features.accounts.rules.people import clean_name

_MAX_TOKENS = 50


@allow(PEOPLE)
async def add_own(context: Context[PersonCaller], body: AddToken) -> Reply[NewSecret]:
    """Make a token for yourself."""
    return await context.transact(lambda commit, caller: _add(commit, caller, caller.person.id, body))


@allow(PEOPLE)
async def list_own(context: Context[PersonCaller]) -> Page[Credential]:
    """List your tokens, newest first."""
    return await context.read(lambda db, caller: _list(db, caller.person.id))


@allow(PEOPLE)
async def revoke_own(context: Context[PersonCaller], token_id: str) -> Reply[Credential]:
    """Stop one of your tokens at once."""
    return await context.transact(lambda commit, caller: _revoke(commit, caller, caller.person.id, token_id))


@allow(ADMINS)
async def add_for(context: Context[Caller], user_id: str, body: AddToken) -> Reply[NewSecret]:
    """Make a token for a person, who is told."""

    def run(commit: Commit, caller: Caller) -> Reply[NewSecret]:
        text = f"A token that acts as you was made by {ways_in.name_of_admin(caller)}."
        notices.tell(context, commit, people.require(commit.db, user_id).person.id, text)
        return _add(commit, caller, user_id, body)

    return await context.transact(run)


@allow(ADMINS)
async def list_for(context: Context[Caller], user_id: str) -> Page[Credential]:
    """List a person's tokens, newest first."""
    return await context.read(lambda db, _: _list(db, user_id))


@allow(ADMINS)
async def revoke_for(context: Context[Caller], user_id: str, token_id: str) -> Reply[Credential]:
    """Stop a person's token at once."""
    return await context.transact(lambda commit, caller: _revoke(commit, caller, user_id, token_id))


@allow(AUDITORS)
async def list_expiring(context: Context[Caller]) -> Page[OwnedCredential]:
    """List the Sources' keys and people's tokens that expire soon."""
    return await context.read(lambda db, _: Page(credentials.expiring(db, db.now_ms())))


def _add(commit: Commit, caller: Caller, user_id: str, body: AddToken) -> Reply[NewSecret]:
    person = people.require_active(commit.db, user_id).person
    if len(credentials.held_by(commit.db, person.id, commit.now_ms)) >= _MAX_TOKENS:
        raise Refusal(Code.INVALID_STATE, f"A person can have {_MAX_TOKENS} tokens; revoke one first.")
    label = clean_name("label", body.label, required=False)
    until_ms = commit.now_ms + body.expires_in * 1000 if body.expires_in else None
    issuer_id = None if caller.actor.id == person.id else caller.actor.id or "operator"
    secret = credentials.issue(
        commit.db, "token", person.id, commit.now_ms, label=label, expires_at_ms=until_ms, issuer_id=issuer_id
    )
    token = NewSecret(credentials.id_of(commit.db, secret), secret)
    people.log(
        commit,
        caller,
        "user.token_created",
        person,
        token_id=token.id,
        label=label,
        expires_in=body.expires_in,
    )
    return Reply.of(token, 201)


def _list(db: Connection, user_id: str) -> Page[Credential]:
    return Page(credentials.held_by(db, people.require(db, user_id).person.id, db.now_ms()))


def _revoke(commit: Commit, caller: Caller, user_id: str, token_id: str) -> Reply[Credential]:
    person = people.require(commit.db, user_id).person
    for token in credentials.held_by(commit.db, person.id, commit.now_ms):
        if token.id == token_id:
            credentials.revoke(commit.db, token.id)
            people.log(commit, caller, "user.token_revoked", person, token_id=token.id, label=token.label)
            return Reply.of(token)
    raise Refusal(
        Code.NOT_FOUND, f"{person.email} has no such token; it may have been revoked or have expired."
    )
