"""Managing people. Wherever one takes a `user_id`, an email address will do."""

from functools import partial

from msgspec.structs import replace

from askonce.db import Connection
from askonce.protocol.admin import DAY_SECONDS
from askonce.protocol.backlog import Departure
from askonce.protocol.errors import Code, Refusal, invalid
from askonce.protocol.fields import JsonObject, from_ms, from_ms_if_set
from askonce.protocol.people import AddOtherNames, AddUser, Lapse, Link, NewUser, UpdateUser, User
from askonce.protocol.responses import Page
from askonce.protocol.text import reveal
from askonce.server.core import credentials, directory, notices
from askonce.server.core.callers import (
    ADMINS,
    AUDITORS,
    GROUP,
    PEOPLE,
    Caller,
    Person,
    PersonCaller,
    normal_name,
)
from askonce.server.core.commit import Commit
from askonce.server.core.context import Context, allow
from askonce.server.core.ids import new_id
from askonce.server.core.replies import Reply
from askonce.server.core.settings import Settings
from askonce.server.features.accounts import ways_in
from askonce.server.features.accounts.rules.people import (
    Account,
    clean_email,
    clean_name,
    clean_other_names,
    differences,
    patched,
    require_an_admin_left,
    with_one_role,
)
from askonce.server.features.accounts.store import links, people

_INVITE_MS = 7 * DAY_SECONDS * 1000
_RESET_MS = DAY_SECONDS * 1000


@allow(ADMINS)
async def add(context: Context[Caller], body: AddUser) -> Reply[NewUser]:
    """Add a person, and make the link with which they choose a password."""

    def run(commit: Commit, caller: Caller) -> Reply[NewUser]:
        account = create(commit, caller, body)
        link = _issue_link(commit, caller, account, context.service.settings)
        person_id, token = account.person.id, None
        if body.with_token:
            until_ms = body.token_expires_in and commit.now_ms + body.token_expires_in * 1000
            token = credentials.issue(
                commit.db,
                "token",
                person_id,
                commit.now_ms,
                expires_at_ms=until_ms,
                issuer_id=caller.actor.id or "operator",
            )
        elif body.token_expires_in:
            raise invalid("token_expires_in", "needs `with_token`.")
        return Reply.of(NewUser(person_id, link.url, token), 201)

    return await context.transact(run)


def create(commit: Commit, caller: Caller, body: AddUser) -> Account:
    email = clean_email(body.email)
    if known := people.account(commit.db, email):
        advice = "make a new link for them" if known.person.is_active else "reactivate it"
        raise Refusal(
            Code.ALREADY_EXISTS, f"{email} already has an account; you can {advice}.", field="email"
        )
    name, other_names = _display_name(body.display_name), clean_other_names(body.other_names)
    person = Person(
        new_id("usr", commit.now_ms), email, name, body.is_admin, True, other_names, body.is_auditor
    )
    person = with_one_role(person, body)
    people.add(commit.db, person, commit.now_ms)
    named = {name: value for name in ("other_names", "is_auditor") if (value := getattr(person, name))}
    log(commit, caller, "user.created", person, is_admin=person.is_admin, with_token=body.with_token, **named)
    return require(commit.db, person.id)


@allow(AUDITORS)
async def list_all(context: Context[Caller]) -> Page[User]:
    """List everyone, by email address."""

    def read(db: Connection, caller: Caller) -> Page[User]:
        settings, expiries = context.service.settings, links.expiries(db)
        return Page([_view(account, settings, expiries) for account in people.accounts(db)])

    return await context.read(read)


@allow(AUDITORS)
async def get(context: Context[Caller], user_id: str) -> User:
    """Read a person's role, and how they sign in."""
    return await context.read(lambda db, _: _read_view(db, user_id, context.service.settings))


@allow(PEOPLE)
async def get_own(context: Context[PersonCaller]) -> User:
    """Read your own account."""
    return await context.read(lambda db, caller: _read_view(db, caller.person.id, context.service.settings))


@allow(PEOPLE)
async def add_own_names(context: Context[PersonCaller], body: AddOtherNames) -> Reply[User]:
    """Add names by which a request's `requested_by` may know you, such as a CI login.

    Only an admin can remove one, or you could drop it to approve your own request.
    """

    def run(commit: Commit, caller: PersonCaller) -> Reply[User]:
        old = require(commit.db, caller.person.id)
        names = clean_other_names([*old.person.other_names, *body.other_names])
        person = replace(old.person, other_names=names)
        if changed := differences(old.person, person):
            people.save(commit.db, replace(old, person=person))
            _announce(context, commit, caller, person, changed)
        return Reply.of(_read_view(commit.db, person.id, context.service.settings))

    return await context.transact(run)


@allow(ADMINS)
async def made_for_others(context: Context[Caller], user_id: str) -> list[str]:
    """Warnings about the links and tokens that would end if this admin were demoted, deactivated or reset."""
    issued = await context.read(lambda db, _: links.issued_by(db, require(db, user_id).person.id))
    return [
        f"The {what} that they made will stop working for: {', '.join(holders)}. {advice}"
        for kind, what, advice in (
            ("invite", "invite and reset links", "Another admin can make new ones."),
            ("token", "tokens", "Each of these people can make a new one."),
        )
        if (holders := [email for one, email in issued if one == kind])
    ]


@allow(ADMINS)
async def foresee_update(context: Context[Caller], user_id: str, body: UpdateUser) -> list[str]:
    """What an admin should know before taking a role away from someone, or deactivating them."""

    def read(db: Connection, caller: Caller) -> list[str]:
        old = require(db, user_id).person
        new = with_one_role(patched(old, body), body)
        then = [new if one.id == new.id else one for one in directory.people(db)]
        hooks = [one.before_person_changes for one in context.service.hooks if one.before_person_changes]
        return [warning for hook in hooks for warning in hook(db, then)] if not new.can_decide else []

    return [*await context.read(read), *await made_for_others(context, user_id)]


@allow(ADMINS)
async def foresee_departure(context: Context[Caller], user_id: str) -> Departure:
    """Say what deactivating a person would strand or end. It changes nothing."""
    return Departure(await foresee_update(context, user_id, UpdateUser(is_active=False)))


@allow(ADMINS)
async def update(context: Context[Caller], user_id: str, body: UpdateUser) -> Reply[User]:
    """Change a person's names or role, or deactivate or reactivate them.

    Deactivation ends their sessions, tokens and links at once, and reactivation brings none back.
    """
    settings = context.service.settings

    def run(commit: Commit, caller: Caller) -> Reply[User]:
        old = require(commit.db, user_id)
        person = with_one_role(patched(old.person, body), body)
        name, other_names = _display_name(person.display_name or ""), clean_other_names(person.other_names)
        person = replace(person, display_name=name, other_names=other_names)
        new = replace(old, person=person)
        if changed := differences(old.person, person):
            judge = partial(ways_in.as_allowed, commit.db, settings)
            staying = [one for one in people.accounts(commit.db) if not one.person.is_disowned]
            require_an_admin_left([judge(one) for one in staying], judge(new), settings.issuer)
            people.save(commit.db, new)
            if not person.is_active:
                credentials.revoke_all(commit.db, person.id, "session", "token", "invite")
            if not (person.is_active and person.is_admin):
                # A former admin has seen these links and tokens, and could come back through one.
                credentials.revoke_issued_by(commit.db, person.id)
            _announce(context, commit, caller, person, changed)
        return Reply.of(_read_view(commit.db, person.id, settings))

    return await context.transact(run)


@allow(ADMINS)
async def make_link(context: Context[Caller], user_id: str) -> Reply[Link]:
    """Make a link with which a person chooses a new password. Their earlier link stops working."""

    def run(commit: Commit, caller: Caller) -> Reply[Link]:
        account = require_active(commit.db, user_id)
        credentials.revoke_all(commit.db, account.person.id, "invite")
        log(commit, caller, "user.link_made", account.person)
        if not account.is_new:
            maker = ways_in.name_of_admin(caller)
            text = f"A reset link was made by {maker}. Whoever uses it takes over your account."
            notices.tell(context, commit, account.person.id, text)
        return Reply.of(_issue_link(commit, caller, account, context.service.settings), 201)

    return await context.transact(run)


def require(db: Connection, id_or_email: str) -> Account:
    if account := people.account(db, normal_name(id_or_email)):
        return account
    raise Refusal(Code.NOT_FOUND, f"Nobody has the id or email address `{reveal(id_or_email)[:100]}`.")


def require_active(db: Connection, id_or_email: str) -> Account:
    if (account := require(db, id_or_email)).person.is_active:
        return account
    raise Refusal(Code.INVALID_STATE, f"{account.person.email} is deactivated; reactivate them first.")


def log(commit: Commit, caller: Caller, kind: str, person: Person, **facts: object) -> None:
    commit.log(caller, kind, {"user_id": person.id, "email": person.email, **facts})


def _announce(
    context: Context[Caller], commit: Commit, caller: Caller, person: Person, changed: JsonObject
) -> None:
    log(commit, caller, "user.updated", person, changed=changed)
    follow_up(context, commit)


def follow_up(context: Context[Caller], commit: Commit) -> None:
    """Call it once any change to people is saved, so that votes are counted again."""
    for feature in context.service.hooks:
        if feature.after_person_changes:
            feature.after_person_changes(commit)


def _issue_link(commit: Commit, caller: Caller, account: Account, settings: Settings) -> Link:
    until_ms = commit.now_ms + (_INVITE_MS if account.is_new else _RESET_MS)
    secret = credentials.issue(
        commit.db,
        "invite",
        account.person.id,
        commit.now_ms,
        expires_at_ms=until_ms,
        issuer_id=caller.actor.id,
    )
    return Link(f"{settings.public_url}/invite/{secret}", from_ms(until_ms))


def _display_name(text: str) -> str | None:
    return clean_name("display_name", text, required=False) or None


def _read_view(db: Connection, user_id: str, settings: Settings) -> User:
    account = require(db, user_id)
    return _view(account, settings, links.expiries(db, account.person.id))


def _view(account: Account, settings: Settings, link_expiries: dict[str, int]) -> User:
    person = account.person
    return User(
        id=person.id,
        email=person.email,
        display_name=person.display_name,
        other_names=list(person.other_names),
        groups=[name.removeprefix(GROUP) for name in person.groups],
        is_admin=person.is_admin,
        is_auditor=person.is_auditor,
        is_active=person.is_active,
        has_password=account.password_hash is not None,
        has_single_sign_on=account.uses(settings.issuer),
        created_at=from_ms(account.created_at_ms),
        signed_in_at=from_ms_if_set(account.signed_in_at_ms),
        link_expires_at=from_ms_if_set(link_expiries.get(person.id)),
        vouched_until=from_ms_if_set(account.vouched_until_ms or None),
        is_rechecked=account.has_refresh_token and account.uses(settings.issuer),
        lapse=_lapse(account, settings),
    )


def _lapse(account: Account, settings: Settings) -> Lapse | None:
    if account.vouched_until_ms == 0:
        return "refused" if account.person.is_disowned else "unconfirmed"
    is_shut_out = settings.is_single_sign_on_only and not (account.is_new or account.uses(settings.issuer))
    return "unconnected" if is_shut_out else None
