"""Signing in and out, and the ways of getting in for the first time or again: a setup or invite link.

Hashing is slow, so it happens between transactions, and the last one checks again what the first one read.
"""

import secrets
from collections.abc import Callable
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from askonce.db import Connection
from askonce.protocol.admin import DAY_SECONDS
from askonce.protocol.errors import Code, Refusal, invalid
from askonce.protocol.people import AddUser
from askonce.protocol.text import defuse
from askonce.server.core import credentials, notices, passkeys, sign_ins
from askonce.server.core.callers import (
    EVERYONE,
    NOBODY,
    OPERATOR,
    PEOPLE,
    Caller,
    PersonCaller,
    as_person,
    normal_name,
)
from askonce.server.core.commit import Commit
from askonce.server.core.context import Context, allow
from askonce.server.core.passkeys import StoredPasskey
from askonce.server.core.replies import Reply
from askonce.server.core.settings import Provider, Settings
from askonce.server.features.accounts import passwords, ways_in
from askonce.server.features.accounts.operations import guesses, vouching
from askonce.server.features.accounts.operations import passkeys as enrolment
from askonce.server.features.accounts.operations.passkeys import Answered
from askonce.server.features.accounts.operations.people import create, log, require
from askonce.server.features.accounts.rules import guessing, single_sign_on
from askonce.server.features.accounts.rules.people import (
    Account,
    an_admin_can_sign_in,
    check_password,
    clean_email,
)
from askonce.server.features.accounts.rules.single_sign_on import ProviderIdentity
from askonce.server.features.accounts.store import people
from askonce.server.features.passkeys import ceremonies, challenges

T = TypeVar("T")

_SESSION_SECONDS = 14 * DAY_SECONDS
# Short, so that someone whom the provider has removed does not stay in for long.
_PROVIDER_SESSION_SECONDS = DAY_SECONDS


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
        return _start_session(commit, current, sign_ins.label("password"))

    return (await context.transact(run)).read(Session)


@allow(EVERYONE)
async def sign_in_by_passkey(context: Context[Caller], answered: Answered) -> Session:
    settings, vault = context.service.settings, context.service.vault
    ways_in.require_allowed(settings, "passkey")
    assertion = ceremonies.parse(answered.answer, ceremonies.Assertion)

    def check(db: Connection) -> tuple[bytes, StoredPasskey]:
        challenge = challenges.require_open(db, vault, answered.browser, answered.challenge)
        return challenge, ceremonies.check(db, settings, assertion, challenge, None)

    def run(commit: Commit, caller: Caller) -> Reply[Session]:
        challenge, passkey = check(commit.db)
        challenges.spend(commit.db, challenge)
        passkeys.save_use(commit.db, passkey)
        account = _require_active(require(commit.db, passkey.person_id))
        return _start_session(commit, account, sign_ins.label("passkey", passkey.id))

    try:
        await context.read(lambda db, _: check(db))  # So that no stranger reaches the writer.
    except ceremonies.CopiedError as copied:
        await _report_copy(context, answered, copied.passkey)
        raise
    return (await context.transact(run)).read(Session)


@allow(EVERYONE)
async def sign_in_by_provider(
    context: Context[Caller], provider: Provider, identity: ProviderIdentity, invite: str = ""
) -> Session:
    """With a session or an invite link's secret, this connects the provider to that account."""

    def by_address(commit: Commit) -> Account:
        email = single_sign_on.verified_email(identity)
        if account := people.account(commit.db, email):
            return account
        single_sign_on.require_may_sign_up(email, provider.signup_domains)
        name = identity.name[:100] if defuse(identity.name) == identity.name else ""
        return create(commit, vouching.PROVIDER, AddUser(email, display_name=name))

    def run(commit: Commit, caller: Caller) -> Reply[Session]:
        db, signed_in_id = commit.db, caller.actor.id
        account = people.account_at_provider(db, identity.issuer, identity.subject)
        holder = _invited(db, invite) if invite else require(db, signed_in_id) if signed_in_id else None
        if holder:
            single_sign_on.require_the_same(
                holder, account or people.account(db, normal_name(identity.email))
            )
        if account is None:
            if holder and not invite:
                ways_in.require_fresh(db, caller)
                notices.tell(context, commit, holder.person.id, "Single sign-on was connected.")
            elif holder and not holder.is_new and "password" not in commit.settings.sign_in:
                holder = _take_over(context, commit, holder)
            account = holder or by_address(commit)
            single_sign_on.require_may_join(account, identity, signed_in_id)
            credentials.revoke_all(db, account.person.id, "invite")
            person = account.person
            log(
                commit,
                as_person(person, None),
                "user.single_sign_on_connected",
                person,
                email_at_provider=identity.email,
            )
            account = replace(account, oidc_issuer=identity.issuer, oidc_subject=identity.subject)
        vouching.renew(context, commit, _require_active(account).person, identity)
        marks = [sign_ins.BY_LINK] if invite else [] if identity.is_fresh else [sign_ins.SILENT]
        return _start_session(commit, account, sign_ins.label("sso", *marks), _PROVIDER_SESSION_SECONDS)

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


@allow(EVERYONE)
async def read_invite(context: Context[Caller], secret: str) -> Account:
    """Whose link this is. Reading it does not use it up."""
    return await context.read(lambda db, _: _invited(db, secret))


@allow(EVERYONE)
async def accept_invite(context: Context[Caller], secret: str, way: str | Answered) -> Session:
    """`way` is a password, or a new passkey."""

    def check(db: Connection) -> Account:
        account = _invited(db, secret)
        if isinstance(way, str):
            check_password(way, account.person.email)
        return account

    return await _use_link(context, way, check, lambda commit, account: account)


@allow(EVERYONE)
async def read_setup_link(context: Context[Caller], secret: str) -> None:
    await context.read(lambda db, _: _require_setup_link(db, secret, context.service.settings))


@allow(EVERYONE)
async def set_up(context: Context[Caller], secret: str, email: str, way: str | Answered) -> Session:
    """Make the first admin. Only the operator was shown the link, so it acts with their authority."""

    def check(db: Connection) -> str:
        _require_setup_link(db, secret, context.service.settings)
        address = clean_email(email)
        if isinstance(way, str):
            check_password(way, address)
        return address

    return await _use_link(context, way, check, _make_admin)


@allow(EVERYONE)
async def invite_first_admin(context: Context[Caller], secret: str, email: str) -> str:
    """Like `set_up`, where there are no passwords. It gives the secret of an invite link for the rest."""

    def run(commit: Commit, caller: Caller) -> Reply[str]:
        _require_setup_link(commit.db, secret, commit.settings)
        people.save(commit.db, account := _make_admin(commit, clean_email(email)))
        person_id, until_ms = account.person.id, commit.now_ms + DAY_SECONDS * 1000
        credentials.revoke_setup_links(commit.db)
        credentials.revoke_all(commit.db, person_id, "invite")
        return Reply.of(
            credentials.issue(commit.db, "invite", person_id, commit.now_ms, expires_at_ms=until_ms)
        )

    return (await context.transact(run)).read(str)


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


async def _use_link(
    context: Context[Caller],
    way: str | Answered,
    check: Callable[[Connection], T],
    account_for: Callable[[Commit, T], Account],
) -> Session:
    """A refusal waits for the write, so that a second click, whose link is by now used, still replays."""
    ways_in.require_allowed(context.service.settings, "password" if isinstance(way, str) else "passkey")
    try:
        await context.read(lambda db, _: check(db))
        ready: str | Answered | Refusal = await passwords.hash_of(way) if isinstance(way, str) else way
    except Refusal as refusal:
        ready = refusal

    def run(commit: Commit, caller: Caller) -> Reply[Session]:
        if isinstance(ready, Refusal):
            raise ready
        account = _take_over(context, commit, account_for(commit, check(commit.db)))
        if isinstance(ready, str):
            label = sign_ins.label("password", sign_ins.BY_LINK)
            return _start_session(commit, replace(account, password_hash=ready), label)
        passkey = enrolment.enrol(commit, account.person, ready, sign_ins.BY_LINK)
        return _start_session(commit, account, sign_ins.label("passkey", passkey.id, sign_ins.BY_LINK))

    session = (await context.transact(run)).read(Session)
    # A replay gives the first click's session, which may have ended since.
    if not await context.read(lambda db, _: credentials.callers(db, [credentials.hash_of(session.secret)])):
        raise _link_ended()
    return session


def _invited(db: Connection, secret: str) -> Account:
    holder = credentials.holder_of_link(db, "invite", secret, db.now_ms())
    if holder and holder.person_id:
        return require(db, holder.person_id)
    raise _link_ended()


def _link_ended() -> Refusal:
    return Refusal(
        Code.NOT_FOUND, "This link has been used, has expired or was replaced. An admin can make a new one."
    )


def _require_setup_link(db: Connection, secret: str, settings: Settings) -> None:
    if an_admin_can_sign_in(people.accounts(db), settings.issuer):
        raise Refusal(Code.NOT_FOUND, "This server already has an admin, so its setup links have ended.")
    if not credentials.holder_of_link(db, "setup", secret, db.now_ms()):
        raise Refusal(Code.NOT_FOUND, "This setup link is wrong or has expired. Each start prints a new one.")


def _make_admin(commit: Commit, email: str) -> Account:
    account = people.account(commit.db, email) or create(commit, OPERATOR, AddUser(email, is_admin=True))
    person = replace(account.person, is_admin=True, is_auditor=False, is_active=True)
    log(commit, OPERATOR, "user.made_first_admin", person)
    return replace(account, person=person)


def _take_over(context: Context[Caller], commit: Commit, account: Account) -> Account:
    """Give the account to the link's holder. A reset may follow a theft, so it ends every other way in."""
    person, holder = account.person, as_person(account.person, None)
    credentials.revoke_all(commit.db, person.id, "session", "invite")
    log(commit, holder, "user.joined" if account.is_new else "user.password_reset", person)
    for passkey in passkeys.held_by(commit.db, person.id):
        passkeys.remove(commit.db, passkey.id)
        enrolment.log(commit, holder, "removed", person, passkey)
    if not account.is_new:
        credentials.revoke_all(commit.db, person.id, "token")
        credentials.revoke_issued_by(commit.db, person.id)
        text = "A reset link was used. It replaced every way into your account, and ended your tokens."
        notices.tell(context, commit, person.id, text)
    vouching.forget(context, commit, person)
    person = replace(person, groups=require(commit.db, person.id).person.groups)
    return replace(
        account, person=person, password_hash=None, oidc_issuer=None, oidc_subject=None, has_passkey=False
    )


async def _report_copy(context: Context[Caller], answered: Answered, passkey: StoredPasskey) -> None:
    """The passkey stays, or whoever has the copy could lock its owner out."""

    def run(commit: Commit, caller: Caller) -> Reply[None]:
        db, person = commit.db, require(commit.db, passkey.person_id).person
        challenges.spend(db, challenges.require_open(db, commit.vault, answered.browser, answered.challenge))
        enrolment.log(commit, NOBODY, "copy_suspected", person, passkey)
        text = f"A sign-in was refused, since the passkey {enrolment.describe(passkey)} may have been copied."
        notices.tell(context, commit, person.id, text)
        return Reply.of(None)

    await context.transact(run)


def _require_active(account: Account) -> Account:
    if not account.person.is_active:
        raise Refusal(Code.FORBIDDEN, "Your account is deactivated. An admin can reactivate it.")
    return account


def _start_session(
    commit: Commit, account: Account, label: str, seconds: int = _SESSION_SECONDS
) -> Reply[Session]:
    people.save(commit.db, replace(account, signed_in_at_ms=commit.now_ms))
    credentials.acting_as(commit.db, account.person.id)  # Refuses those whom the provider has disowned.
    if account.person.is_admin:
        credentials.revoke_setup_links(commit.db)
    until_ms = commit.now_ms + seconds * 1000
    secret = credentials.issue(
        commit.db, "session", account.person.id, commit.now_ms, label=label, expires_at_ms=until_ms
    )
    mark = guesses.browser_mark(commit.vault, secrets.token_hex(8), account.password_hash)
    return Reply.of(Session(secret, seconds, mark))
