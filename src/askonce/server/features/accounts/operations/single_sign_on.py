"""Signing in through the provider, which the first time connects it to an account."""

from msgspec.structs import replace

from askonce.protocol.admin import DAY_SECONDS
from askonce.protocol.people import AddUser
from askonce.protocol.text import defuse
from askonce.server.core import credentials, notices, sign_ins
from askonce.server.core.callers import (
    EVERYONE,
    Caller,
    as_person,
    normal_name,
)
from askonce.server.core.commit import Commit
from askonce.server.core.context import Context, allow
from askonce.server.core.replies import Reply
from askonce.server.core.settings import Provider
from askonce.server.features.accounts import ways_in
from askonce.server.features.accounts.operations import links, sessions, vouching
from askonce.server.features.accounts.operations.people import create, log, require
from askonce.server.features.accounts.operations.sessions import Session
from askonce.server.features.accounts.rules import single_sign_on
from askonce.server.features.accounts.rules.people import (
    Account,
)
from askonce.server.features.accounts.rules.single_sign_on import ProviderIdentity
from askonce.server.features.accounts.store import people

# Short, so that someone whom the provider has removed does not stay in for long.
_SESSION_SECONDS = DAY_SECONDS


@allow(EVERYONE)
async def sign_in(
    context: Context[Caller], provider: Provider, identity: ProviderIdentity, invite: str = ""
) -> Session:
    """With a session or a link's secret, this connects the provider to that account."""

    def run(commit: Commit, caller: Caller) -> Reply[Session]:
        db, signed_in_id = commit.db, caller.actor.id
        account = people.account_at_provider(db, identity.issuer, identity.subject)
        holder = links.invited(db, invite) if invite else require(db, signed_in_id) if signed_in_id else None
        marks = (
            [links.mark_for(holder)] if holder and invite else [] if identity.is_fresh else [sign_ins.SILENT]
        )
        if holder:
            named = account or people.account(db, normal_name(identity.email))
            single_sign_on.require_the_same(holder, named)
            if invite and not holder.is_new:
                holder, account = links.take_over(context, commit, holder), None
            elif not (invite or account):
                ways_in.require_fresh(db, caller)
        if account is None:
            account = holder or _by_address(commit, provider, identity)
            single_sign_on.require_may_join(account, identity, signed_in_id, commit.settings.sign_in)
            account = _connect(context, commit, account, identity)
        vouching.renew(context, commit, account.person, identity)
        return sessions.start(commit, account, sign_ins.label("sso", *marks), _SESSION_SECONDS)

    return (await context.transact(run)).read(Session)


def _by_address(commit: Commit, provider: Provider, identity: ProviderIdentity) -> Account:
    email = single_sign_on.verified_email(identity)
    if account := people.account(commit.db, email):
        return account
    single_sign_on.require_may_sign_up(email, provider.signup_domains)
    name = identity.name[:100] if defuse(identity.name) == identity.name else ""
    return create(commit, vouching.PROVIDER, AddUser(email, display_name=name))


def _connect(
    context: Context[Caller], commit: Commit, account: Account, identity: ProviderIdentity
) -> Account:
    person = account.person
    credentials.revoke_all(commit.db, person.id, "invite")
    facts = {"email_at_provider": identity.email}
    log(commit, as_person(person, None), "user.single_sign_on_connected", person, **facts)
    if not account.is_new:
        notices.tell(context, commit, person.id, "Single sign-on was connected.")
    return replace(account, oidc_issuer=identity.issuer, oidc_subject=identity.subject)
