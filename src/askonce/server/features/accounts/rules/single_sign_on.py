"""Which account, if any, a provider's word opens.

An account belongs to the provider's subject, not to an email address, since addresses get reassigned. The
address only matters once, to join the two, and never joins an account that someone already holds.
"""

from collections.abc import Collection

from msgspec import Struct

from askonce.protocol.errors import Code, Refusal
from askonce.server.features.accounts.rules.people import Account, clean_email


class ProviderIdentity(Struct, frozen=True):
    issuer: str
    subject: str
    #: Empty unless the provider has verified it.
    email: str
    name: str


def verified_email(identity: ProviderIdentity) -> str:
    # Lower-casing maps some other letters, such as the Kelvin sign, onto plain ones.
    if not identity.email or any(not one.isascii() and one != one.lower() for one in identity.email):
        raise Refusal(Code.FORBIDDEN, "Your sign-in provider did not give a verified email address for you.")
    return clean_email(identity.email)


def require_may_sign_up(email: str, domains: Collection[str]) -> None:
    if email.rpartition("@")[2] not in domains:
        raise Refusal(Code.FORBIDDEN, f"{email} has no account here. Ask an admin to add you.")


def require_may_join(account: Account, identity: ProviderIdentity, signed_in_id: str | None) -> None:
    email = account.person.email
    if account.uses(identity.issuer):
        raise Refusal(
            Code.FORBIDDEN,
            f"{email} belongs to another account at your sign-in provider. Ask an admin for a reset link.",
        )
    if account.password_hash and account.person.id != signed_in_id:
        raise Refusal(
            Code.FORBIDDEN,
            f"{email} has a password. Sign in with it, then connect single sign-on on your account page.",
        )
