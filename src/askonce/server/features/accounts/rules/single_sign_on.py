"""Which account, if any, a provider's word opens.

An account belongs to the provider's subject, not to an email address, since addresses get reassigned. The two
are joined once, on one of three proofs: the account's session, its invite link, or an address that the
provider vouches for. An address never joins an account that someone already holds.
"""

from collections.abc import Collection, Mapping
from typing import Any

from msgspec import Struct

from askonce.protocol.errors import Code, Refusal
from askonce.server.features.accounts.rules.people import Account, clean_email

#: Google's tokens give either.
GOOGLE_ISSUERS = ("https://accounts.google.com", "accounts.google.com")
_GMAIL = ("@gmail.com", "@googlemail.com")
# The Entra ID tenant of all personal Microsoft accounts.
_PERSONAL_TENANT = "9188040d-6c67-4c5b-b112-36a304b66dad"
_FRESH_SECONDS = 300
_YES = (True, "true", "1")
# Google checked the mailbox once, and the account outlives its owner's leaving the company.
_PERSONAL_GOOGLE = "That is a personal Google account. Choose the one that your organisation manages."
_OTHER_WAYS = (
    "Open your invite link and continue from there, or sign in with your password and connect on your "
    "account page."
)


class ProviderIdentity(Struct, frozen=True):
    issuer: str
    subject: str
    email: str
    name: str
    #: Why the address proves nothing; `None` if the provider vouches for it.
    doubt: str | None
    #: Of the groups claim. `None` if the provider could not be asked.
    claim_values: tuple[str, ...] | None = ()
    refresh_token: str | None = None
    #: Whether they proved themselves just now, and were not merely still signed in at the provider.
    is_fresh: bool = False


def identity_from(issuer: str, claims: Mapping[str, Any]) -> ProviderIdentity:
    email, doubt = str(claims.get("email") or ""), None
    if "xms_edov" in claims:  # Entra ID: whether the owner of the address's domain stands behind it.
        is_verified = claims["xms_edov"] in _YES
    elif "email_verified" not in claims and _is_member_of_tenant(claims):
        # There `email` is free text, but a member's sign-in name is set by an admin, in a verified domain.
        email, is_verified = str(claims.get("preferred_username") or ""), True
    else:
        is_verified = claims.get("email_verified") in _YES
    if claims["iss"] in GOOGLE_ISSUERS and not (claims.get("hd") or email.lower().endswith(_GMAIL)):
        doubt = _PERSONAL_GOOGLE
    # Lower-casing maps some other letters, such as the Kelvin sign, onto plain ones.
    elif not (is_verified and "@" in email) or any(not one.isascii() and one != one.lower() for one in email):
        doubt = f"Your sign-in provider did not give a verified email address for you. {_OTHER_WAYS}"
    return ProviderIdentity(issuer, str(claims["sub"]), email, str(claims.get("name") or ""), doubt)


def is_fresh(claims: Mapping[str, Any]) -> bool:
    """By the provider's own clock. Google cannot be made to ask again, so its word has to do."""
    if claims["iss"] in GOOGLE_ISSUERS:
        return True
    proved_at = claims.get("auth_time")
    return isinstance(proved_at, int | float) and bool(claims["iat"] - proved_at <= _FRESH_SECONDS)


def _is_member_of_tenant(claims: Mapping[str, Any]) -> bool:
    """In Entra ID, a guest's token names their home in `idp`."""
    tenant, issuer = claims.get("tid"), claims["iss"]
    is_own_tenant = tenant != _PERSONAL_TENANT and issuer.endswith(f"/{tenant}/v2.0")
    return is_own_tenant and claims.get("idp", issuer) == issuer


def verified_email(identity: ProviderIdentity) -> str:
    if identity.doubt:
        raise Refusal(Code.FORBIDDEN, identity.doubt)
    return clean_email(identity.email)


def require_may_sign_up(email: str, domains: Collection[str]) -> None:
    if email.rpartition("@")[2] not in domains:
        raise Refusal(
            Code.FORBIDDEN,
            f"{email} has no account here. Ask an admin to add you or, if you have an invite link, open it.",
        )


def require_the_same(holder: Account, named: Account | None) -> None:
    """`holder` is the session's or the link's account, and `named` the provider's."""
    if named and named.person.id != holder.person.id:
        raise Refusal(
            Code.FORBIDDEN,
            f"This is for {holder.person.email}, but the provider named {named.person.email}. "
            "Use your own account there.",
        )


def require_may_join(
    account: Account, identity: ProviderIdentity, signed_in_id: str | None, allowed: Collection[str]
) -> None:
    email = account.person.email
    if identity.doubt == _PERSONAL_GOOGLE:
        raise Refusal(Code.FORBIDDEN, _PERSONAL_GOOGLE)
    if account.uses(identity.issuer):
        raise Refusal(
            Code.FORBIDDEN,
            f"{email} belongs to another account at your sign-in provider. Ask an admin for a reset link.",
        )
    if (account.password_hash or account.has_passkey) and account.person.id != signed_in_id:
        held = {"password": account.password_hash, "passkey": account.has_passkey}
        way = next((one for one in held if held[one] and one in allowed), None)
        raise Refusal(
            Code.FORBIDDEN,
            f"{email} has a {way}. Sign in with it, then connect single sign-on on your account page. "
            "If you cannot, ask an admin for a reset link."
            if way
            else f"{email} was never connected to single sign-on. Ask an admin for a reset link.",
        )
