"""Signing in and out, and the ways of getting a password: a setup link, an invite link, the old password.

Hashing is slow, so it happens between transactions, and the last one checks again what the first one read.
"""

import hmac
import secrets
from collections.abc import Callable, Sequence
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from askonce.db import Connection
from askonce.protocol.admin import DAY_SECONDS
from askonce.protocol.errors import Code, Refusal, invalid
from askonce.protocol.people import AddUser
from askonce.protocol.text import defuse
from askonce.server.core import credentials
from askonce.server.core.callers import (
    EVERYONE,
    OPERATOR,
    PEOPLE,
    Caller,
    PersonCaller,
    as_person,
    normal_name,
)
from askonce.server.core.commit import Commit
from askonce.server.core.context import Context, allow
from askonce.server.core.replies import Reply
from askonce.server.core.settings import Provider, Settings
from askonce.server.core.vault import Vault
from askonce.server.features.accounts import passwords
from askonce.server.features.accounts.operations.people import create, log, require
from askonce.server.features.accounts.rules import guessing, single_sign_on
from askonce.server.features.accounts.rules.guessing import GuessLimit
from askonce.server.features.accounts.rules.people import (
    Account,
    an_admin_can_sign_in,
    check_password,
    clean_email,
)
from askonce.server.features.accounts.rules.single_sign_on import ProviderIdentity
from askonce.server.features.accounts.store import guesses, people

T = TypeVar("T")

_SESSION_SECONDS = 14 * DAY_SECONDS
# Short, so that someone whom the provider has removed does not stay in for long.
_PROVIDER_SESSION_SECONDS = DAY_SECONDS
_PROVIDER = replace(OPERATOR, actor=replace(OPERATOR.actor, name="single sign-on"))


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
    email = normal_name(email)
    account = await context.read(lambda db, _: people.account(db, email))
    hashed = account.password_hash if account and account.person.is_active else None
    if _is_known_browser(context.service.vault, browser_mark, hashed):
        allowances = guessing.for_a_known_browser(browser_mark)
    else:
        allowances = guessing.for_a_stranger(email, hashed, address)
    wrong = Refusal(Code.UNAUTHORIZED, "That email address and password do not match an account.")
    if not await _guess(context, allowances, password, hashed):
        raise wrong

    def run(commit: Commit, caller: Caller) -> Reply[Session]:
        current = require(commit.db, email)
        if current.password_hash != hashed or not current.person.is_active:
            raise wrong
        return _start_session(commit, current)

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
        return create(commit, _PROVIDER, AddUser(email, display_name=name))

    def run(commit: Commit, caller: Caller) -> Reply[Session]:
        db, signed_in_id = commit.db, caller.actor.id
        account = people.account_at_provider(db, identity.issuer, identity.subject)
        holder = _invited(db, invite) if invite else require(db, signed_in_id) if signed_in_id else None
        if holder:
            single_sign_on.require_the_same(
                holder, account or people.account(db, normal_name(identity.email))
            )
        if account is None:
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
        if not account.person.is_active:
            raise Refusal(Code.FORBIDDEN, "Your account is deactivated. An admin can reactivate it.")
        return _start_session(commit, account, _PROVIDER_SESSION_SECONDS)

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
async def accept_invite(context: Context[Caller], secret: str, password: str) -> Session:
    def check(db: Connection) -> Account:
        account = _invited(db, secret)
        check_password(password, account.person.email)
        return account

    return await _use_link(context, password, check, lambda commit, account: account)


@allow(EVERYONE)
async def read_setup_link(context: Context[Caller], secret: str) -> None:
    await context.read(lambda db, _: _require_setup_link(db, secret, context.service.settings))


@allow(EVERYONE)
async def set_up(context: Context[Caller], secret: str, email: str, password: str) -> Session:
    """Make the first admin. Only the operator was shown the link, so it acts with their authority."""

    def check(db: Connection) -> str:
        _require_setup_link(db, secret, context.service.settings)
        check_password(password, address := clean_email(email))
        return address

    def make_admin(commit: Commit, email: str) -> Account:
        account = people.account(commit.db, email) or create(commit, OPERATOR, AddUser(email, is_admin=True))
        person = replace(account.person, is_admin=True, is_auditor=False, is_active=True)
        log(commit, OPERATOR, "user.made_first_admin", person)
        return replace(account, person=person)

    return await _use_link(context, password, check, make_admin)


@allow(PEOPLE)
async def change_password(context: Context[PersonCaller], current: str, password: str) -> Reply[str]:
    """End the person's other sessions and their links, and give this browser's new mark."""
    person = context.caller.person
    check_password(password, person.email)
    old = (await context.read(lambda db, _: require(db, person.id))).password_hash
    is_right = await _guess(context, guessing.for_a_known_browser(f"{person.id} {old}"), current, old)
    hashed = await passwords.hash_of(password) if is_right else None

    def run(commit: Commit, caller: PersonCaller) -> Reply[str]:
        # Refused only here, so that a retry, whose current password is by now the old one, still replays.
        account = require(commit.db, person.id)
        if hashed is None or account.password_hash != old:
            raise invalid("current_password", "is not your password.")
        people.save(commit.db, replace(account, password_hash=hashed))
        credentials.revoke_all(commit.db, person.id, "session", "invite", but_hash=caller.credential)
        log(commit, caller, "user.password_changed", person)
        return Reply.of(_browser_mark(commit.vault, secrets.token_hex(8), hashed))

    return await context.transact(run)


async def _use_link(
    context: Context[Caller],
    password: str,
    check: Callable[[Connection], T],
    account_for: Callable[[Commit, T], Account],
) -> Session:
    """A refusal waits for the write, so that a second click, whose link is by now used, still replays."""
    try:
        await context.read(lambda db, _: check(db))
        hashed: str | Refusal = await passwords.hash_of(password)
    except Refusal as refusal:
        hashed = refusal

    def run(commit: Commit, caller: Caller) -> Reply[Session]:
        if isinstance(hashed, Refusal):
            raise hashed
        return _take_over(commit, account_for(commit, check(commit.db)), hashed)

    session = (await context.transact(run)).read(Session)
    # A replay gives the first click's session, which may have ended since.
    if not await context.read(lambda db, _: credentials.callers(db, [credentials.hash_of(session.secret)])):
        raise _link_ended()
    return session


async def _guess(
    context: Context[Caller], allowances: Sequence[GuessLimit], password: str, hashed: str | None
) -> bool:
    """A guess is counted before it is checked, or many sent at once would all get in under the limit."""
    context, sign = replace(context, key=None), context.service.vault.sign
    # People type passwords into the email field, so not even these names are stored as they are.
    allowances = [one._replace(name=sign("guesses", one.name.encode())) for one in allowances]

    def require_one_left(db: Connection, caller: Caller) -> None:
        guessing.require_a_guess_left(allowances, guesses.spent(db, allowances), db.now_ms())

    def spend(commit: Commit, caller: Caller) -> Reply[None]:
        require_one_left(commit.db, caller)
        guesses.spend(commit.db, allowances, commit.now_ms)
        return Reply.of(None)

    def refund(commit: Commit, caller: Caller) -> Reply[None]:
        guesses.refund(commit.db, allowances)
        return Reply.of(None)

    await context.read(require_one_left)  # So that a flood past its limit never reaches the writer.
    await context.transact(spend, lock="guesses")
    if is_right := await passwords.matches(password, hashed):
        await context.transact(refund, lock="guesses")
    return is_right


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


def _take_over(commit: Commit, account: Account, hashed: str) -> Reply[Session]:
    """Give the account to the link's holder. A reset may follow a theft, so it ends every other way in."""
    person = account.person
    credentials.revoke_all(commit.db, person.id, "session", "invite")
    if not account.is_new:
        credentials.revoke_all(commit.db, person.id, "token")
        credentials.revoke_issued_by(commit.db, person.id)
    log(commit, as_person(person, None), "user.joined" if account.is_new else "user.password_reset", person)
    return _start_session(commit, replace(account, password_hash=hashed, oidc_issuer=None, oidc_subject=None))


def _start_session(commit: Commit, account: Account, seconds: int = _SESSION_SECONDS) -> Reply[Session]:
    people.save(commit.db, replace(account, signed_in_at_ms=commit.now_ms))
    if account.person.is_admin:
        credentials.revoke_setup_links(commit.db)
    until_ms = commit.now_ms + seconds * 1000
    secret = credentials.issue(commit.db, "session", account.person.id, commit.now_ms, expires_at_ms=until_ms)
    mark = _browser_mark(commit.vault, secrets.token_hex(8), account.password_hash)
    return Reply.of(Session(secret, seconds, mark))


def _browser_mark(vault: Vault, browser_id: str, hashed: str | None) -> str:
    """Tied to the password, so that someone who knew an earlier one has no spare allowances."""
    return f"{browser_id}.{vault.sign('browser', f'{browser_id} {hashed}'.encode())}"


def _is_known_browser(vault: Vault, mark: str, hashed: str | None) -> bool:
    expected = _browser_mark(vault, mark.partition(".")[0], hashed)
    return hmac.compare_digest(mark.encode(), expected.encode()) and hashed is not None
