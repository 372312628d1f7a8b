"""Signing in with a password or a passkey, signing out, and changing a password.

Hashing is slow, so it happens between transactions, and the last one checks again what the first one read.
"""

import secrets
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from askonce.db import Connection
from askonce.protocol.admin import DAY_SECONDS
from askonce.protocol.errors import Code, Refusal, invalid
from askonce.protocol.requests import Assertion
from askonce.server.core import credentials, passkeys, sign_ins
from askonce.server.core.callers import (
    EVERYONE,
    PEOPLE,
    Caller,
    PersonCaller,
    normal_name,
)
from askonce.server.core.commit import Commit
from askonce.server.core.context import Context, allow
from askonce.server.core.passkeys import StoredPasskey
from askonce.server.core.replies import Reply
from askonce.server.features.accounts import passwords, ways_in
from askonce.server.features.accounts.operations import guesses
from askonce.server.features.accounts.operations.passkeys import Answered, report_copy
from askonce.server.features.accounts.operations.people import log, require
from askonce.server.features.accounts.rules import guessing
from askonce.server.features.accounts.rules.people import (
    Account,
    check_password,
)
from askonce.server.features.accounts.store import people
from askonce.server.features.passkeys import ceremonies, challenges

_SESSION_SECONDS = 14 * DAY_SECONDS


class Session(Struct, frozen=True):
    secret: str
    seconds: int
    #: Shows, at a later sign-in, that this browser once knew the password.
    browser_mark: str


@allow(EVERYONE)
async def sign_in(
    context: Context[Caller], email: str, password: str, *, address: str, browser_mark: str
) -> Session:
    """The answer, and the time that it takes, are the same for a wrong password and a missing account."""
    ways_in.require_allowed(context.service.settings, "password")
    email = normal_name(email)
    account = await context.read(lambda db, _: people.account(db, email))
    hashed = account.password_hash if account and account.person.is_active else None
    if guesses.is_known_browser(context.service.vault, browser_mark, hashed):
        allowances = guessing.for_a_known_browser(browser_mark)
    else:
        allowances = guessing.for_a_stranger(email, hashed, address)
    wrong = Refusal(Code.UNAUTHORIZED, "That email address and password do not match an account.")
    if not await guesses.guess(context, allowances, password, hashed):
        raise wrong

    def run(commit: Commit, caller: Caller) -> Reply[Session]:
        current = require(commit.db, email)
        if current.password_hash != hashed or not current.person.is_active:
            raise wrong
        return start(commit, current, sign_ins.label("password"))

    return (await context.transact(run)).read(Session)


@allow(EVERYONE)
async def sign_in_by_passkey(context: Context[Caller], answered: Answered) -> Session:
    settings, vault = context.service.settings, context.service.vault
    ways_in.require_allowed(settings, "passkey")
    assertion = ceremonies.parse(answered.answer, Assertion)

    def check(db: Connection) -> tuple[bytes, StoredPasskey]:
        challenge = challenges.require_open(db, vault, answered.browser, answered.challenge)
        return challenge, ceremonies.check(db, settings, assertion, challenge, None)

    def run(commit: Commit, caller: Caller) -> Reply[Session]:
        challenge, passkey = check(commit.db)
        challenges.spend(commit.db, challenge)
        passkeys.save_use(commit.db, passkey)
        return start(commit, require(commit.db, passkey.person_id), sign_ins.label("passkey", passkey.id))

    def report(passkey: StoredPasskey, commit: Commit, caller: Caller) -> Reply[None]:
        challenge = challenges.require_open(commit.db, vault, answered.browser, answered.challenge)
        challenges.spend(commit.db, challenge)
        report_copy(context, commit, passkey)
        return Reply.of(None)

    try:
        await context.read(lambda db, _: check(db))  # So that no stranger reaches the writer.
    except ceremonies.CopiedError as copied:
        await context.transact(partial(report, copied.passkey))
        raise
    return (await context.transact(run)).read(Session)


@allow(PEOPLE)
async def sign_out(context: Context[PersonCaller]) -> Reply[None]:
    def run(commit: Commit, caller: PersonCaller) -> Reply[None]:
        credentials.revoke_hash(commit.db, caller.credential or "")
        return Reply.of(None)

    return await context.transact(run)


@allow(PEOPLE)
async def sign_out_elsewhere(context: Context[PersonCaller]) -> Reply[None]:
    def run(commit: Commit, caller: PersonCaller) -> Reply[None]:
        credentials.revoke_all(commit.db, caller.person.id, "session", but_hash=caller.credential)
        return Reply.of(None)

    return await context.transact(run)


@allow(PEOPLE)
async def change_password(context: Context[PersonCaller], current: str, password: str) -> Reply[str]:
    """End the person's other sessions and their links, and give this browser's new mark."""
    ways_in.require_allowed(context.service.settings, "password")
    person = context.caller.person
    check_password(password, person.email)
    old = (await context.read(lambda db, _: require(db, person.id))).password_hash
    is_right = await guesses.guess(context, guessing.for_a_known_browser(f"{person.id} {old}"), current, old)
    hashed = await passwords.hash_of(password) if is_right else None

    def run(commit: Commit, caller: PersonCaller) -> Reply[str]:
        # Refused only here, so that a retry, whose current password is by now the old one, still replays.
        account = require(commit.db, person.id)
        if hashed is None or account.password_hash != old:
            raise invalid("current_password", "is not your password.")
        people.save(commit.db, replace(account, password_hash=hashed))
        credentials.revoke_all(commit.db, person.id, "session", "invite", but_hash=caller.credential)
        log(commit, caller, "user.password_changed", person)
        return Reply.of(guesses.browser_mark(commit.vault, secrets.token_hex(8), hashed))

    return await context.transact(run)


def start(commit: Commit, account: Account, label: str, seconds: int = _SESSION_SECONDS) -> Reply[Session]:
    if not account.person.is_active:
        raise Refusal(Code.FORBIDDEN, "Your account is deactivated. An admin can reactivate it.")
    people.save(commit.db, replace(account, signed_in_at_ms=commit.now_ms))
    credentials.acting_as(
        commit.db, commit.settings, account.person.id
    )  # The provider may have stopped them.
    if account.person.is_admin:
        credentials.revoke_setup_links(commit.db)
    until_ms = commit.now_ms + seconds * 1000
    secret = credentials.issue(
        commit.db, "session", account.person.id, commit.now_ms, label=label, expires_at_ms=until_ms
    )
    mark = guesses.browser_mark(commit.vault, secrets.token_hex(8), account.password_hash)
    return Reply.of(Session(secret, seconds, mark))
