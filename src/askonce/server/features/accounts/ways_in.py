"""Which ways of signing in this server allows, who has one, and when one was used recently enough."""

import logging

from msgspec.structs import replace

from askonce.db import Connection
from askonce.protocol.errors import Code, Refusal
from askonce.server.core import passkeys, sign_ins
from askonce.server.core.callers import Caller
from askonce.server.core.relying_party import RelyingParty
from askonce.server.core.service import Service
from askonce.server.core.settings import Settings, SetupError
from askonce.server.core.sign_ins import SignIn, Way
from askonce.server.features.accounts.rules.people import Account, an_admin_can_sign_in
from askonce.server.features.accounts.store import links, people
from askonce.server.features.passkeys import ceremonies

_NAMES: dict[Way, str] = {"password": "a password", "passkey": "a passkey", "sso": "single sign-on"}

log = logging.getLogger(__name__)


def require_allowed(settings: Settings, way: Way) -> None:
    if way not in settings.sign_in:
        raise Refusal(Code.FORBIDDEN, f"Signing in with {_NAMES[way]} is turned off on this server.")


def offers_passkeys(settings: Settings) -> bool:
    return "passkey" in settings.sign_in and not RelyingParty.at(settings.public_url).obstacle


def can_sign_in(db: Connection, settings: Settings, account: Account) -> bool:
    left = as_allowed(db, settings, account)
    return left.password_hash is not None or left.has_passkey or left.uses(settings.issuer)


def as_allowed(db: Connection, settings: Settings, account: Account) -> Account:
    """Without a password or passkeys that would not sign them in here. Never save the result."""
    is_offered = account.has_passkey and offers_passkeys(settings)
    return replace(
        account,
        password_hash=account.password_hash if "password" in settings.sign_in else None,
        has_passkey=is_offered and bool(ceremonies.usable_by(db, settings, account.person.id)),
    )


def fresh(db: Connection, caller: Caller) -> SignIn | None:
    sign_in = sign_ins.of_session(db, caller.credential)
    return sign_in if sign_in and sign_in.is_fresh(db.now_ms()) else None


def require_fresh(db: Connection, caller: Caller) -> SignIn:
    """For adding a way in. Otherwise a stolen cookie or token would be good for ever."""
    if sign_in := fresh(db, caller):
        return sign_in
    raise Refusal(
        Code.FORBIDDEN,
        f"This needs a sign-in from the last {sign_ins.FRESH_MINUTES} minutes. Sign in again first.",
    )


def former_hosts(db: Connection, settings: Settings) -> list[str]:
    """Those for which passkeys were made, and that the server no longer has."""
    return sorted(passkeys.hosts(db) - {RelyingParty.at(settings.public_url).id})


def name_of_admin(admin: Caller) -> str:
    return f"the admin {admin.actor.name}" if admin.actor.id else "the server's operator"


def check(service: Service) -> None:
    """Refuse to start with a setting under which no admin could get in."""
    settings = service.settings
    if hosts := service.database.read(lambda db: former_hosts(db, settings)):
        log.warning(
            "Passkeys that were made for %s do not work at %s. Put ASKONCE_PUBLIC_URL back, or have people "
            "add new ones; `askonce admin reset-password EMAIL` lets in someone who has no other way",
            ", ".join(hosts),
            settings.public_url,
        )
    if "ASKONCE_SIGN_IN" in settings.variables and service.database.read(
        lambda db: _is_locked_out(db, settings)
    ):
        ways = " or ".join(name for way, name in _NAMES.items() if way in settings.sign_in)
        raise SetupError(
            f"ASKONCE_SIGN_IN would lock every admin out: none can sign in with {ways} at "
            f"{settings.public_url}. Start without it and have an admin add that on their account page, or "
            "make an admin a link with `askonce admin reset-password EMAIL` and start again."
        )


def _is_locked_out(db: Connection, settings: Settings) -> bool:
    admins = [one for one in people.accounts(db) if one.person.is_admin and one.person.is_active]
    if not an_admin_can_sign_in(admins, settings.issuer):
        return False  # A setup link is printed.
    with_links = links.expiries(db)
    return not any(one.person.id in with_links or can_sign_in(db, settings, one) for one in admins)
