"""Getting in for the first time, or again, by a setup, invite or reset link."""

from collections.abc import Callable
from typing import TypeVar

from msgspec.structs import replace

from askonce.db import Connection
from askonce.protocol.admin import DAY_SECONDS
from askonce.protocol.errors import Code, Refusal
from askonce.protocol.people import AddUser
from askonce.server.core import credentials, notices, passkeys, sign_ins
from askonce.server.core.callers import (
    EVERYONE,
    OPERATOR,
    Caller,
    as_person,
)
from askonce.server.core.commit import Commit
from askonce.server.core.context import Context, allow
from askonce.server.core.replies import Reply
from askonce.server.core.settings import Settings
from askonce.server.features.accounts import passwords, ways_in
from askonce.server.features.accounts.operations import passkeys as enrolment
from askonce.server.features.accounts.operations import sessions, vouching
from askonce.server.features.accounts.operations.passkeys import Answered
from askonce.server.features.accounts.operations.people import create, follow_up, log, require
from askonce.server.features.accounts.operations.sessions import Session
from askonce.server.features.accounts.rules.people import (
    Account,
    an_admin_can_sign_in,
    check_password,
    clean_email,
)
from askonce.server.features.accounts.store import people

T = TypeVar("T")


@allow(EVERYONE)
async def read_invite(context: Context[Caller], secret: str) -> Account:
    """Whose link this is. Reading it does not use it up."""
    return await context.read(lambda db, _: invited(db, secret))


@allow(EVERYONE)
async def accept_invite(context: Context[Caller], secret: str, way: str | Answered) -> Session:
    """`way` is a password, or a new passkey."""

    def check(db: Connection) -> Account:
        account = invited(db, secret)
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


def invited(db: Connection, secret: str) -> Account:
    holder = credentials.holder_of(db, "invite", secret, db.now_ms())
    if holder and holder.person_id:
        return require(db, holder.person_id)
    raise _link_ended()


def mark_for(account: Account) -> str:
    """For a session that a link to this account begins."""
    return sign_ins.BY_INVITE if account.is_new else sign_ins.BY_RESET


def take_over(context: Context[Caller], commit: Commit, account: Account) -> Account:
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
    if account.has_passkey:
        follow_up(context, commit)
    person = replace(person, groups=require(commit.db, person.id).person.groups)
    return replace(
        account, person=person, password_hash=None, oidc_issuer=None, oidc_subject=None, has_passkey=False
    )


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
        mark = mark_for(account := account_for(commit, check(commit.db)))
        account = take_over(context, commit, account)
        if isinstance(ready, str):
            label = sign_ins.label("password", mark)
            return sessions.start(commit, replace(account, password_hash=ready), label)
        passkey = enrolment.enrol(commit, account.person, ready, mark)
        return sessions.start(commit, account, sign_ins.label("passkey", passkey.id, mark))

    session = (await context.transact(run)).read(Session)
    # A replay gives the first click's session, which may have ended since.
    if not await context.read(lambda db, _: credentials.callers(db, [credentials.hash_of(session.secret)])):
        raise _link_ended()
    return session


def _link_ended() -> Refusal:
    return Refusal(
        Code.NOT_FOUND, "This link has been used, has expired or was replaced. An admin can make a new one."
    )


def _require_setup_link(db: Connection, secret: str, settings: Settings) -> None:
    if an_admin_can_sign_in(people.accounts(db), settings.issuer):
        raise Refusal(Code.NOT_FOUND, "This server already has an admin, so its setup links have ended.")
    if not credentials.holder_of(db, "setup", secret, db.now_ms()):
        raise Refusal(Code.NOT_FOUND, "This setup link is wrong or has expired. Each start prints a new one.")


def _make_admin(commit: Commit, email: str) -> Account:
    account = people.account(commit.db, email) or create(commit, OPERATOR, AddUser(email, is_admin=True))
    person = replace(account.person, is_admin=True, is_auditor=False, is_active=True)
    log(commit, OPERATOR, "user.made_first_admin", person)
    return replace(account, person=person)
