"""What makes a name, an email address, a password or a change of role acceptable."""

import re
from collections.abc import Iterable, Sequence
from typing import TypeVar

from msgspec import UNSET, Struct
from msgspec.structs import asdict, replace

from askonce.protocol.errors import Code, Refusal, invalid
from askonce.protocol.fields import JsonObject
from askonce.protocol.people import MAX_OTHER_NAMES, AddUser, UpdateUser
from askonce.protocol.text import defuse, reveal
from askonce.server.core.callers import GROUP, Person, normal_name

S = TypeVar("S", bound=Struct)

MIN_PASSWORD_LENGTH = 12
MAX_PASSWORD_LENGTH = 256
_MAX_NAME_LENGTH = 100
_MAX_EMAIL_LENGTH = 254
_ID_PREFIXES = ("usr_", "test_reviewer_")
_EMAIL = re.compile(r'[^\s@<>(),;:"\\\[\]]+@[\w-]+(\.[\w-]+)*')


class Account(Struct, frozen=True):
    """A person, and the ways in which they sign in."""

    person: Person
    password_hash: str | None
    oidc_issuer: str | None
    oidc_subject: str | None
    created_at_ms: int
    signed_in_at_ms: int | None
    #: `None` while the sign-in provider has no say over them, and 0 once its word has lapsed.
    vouched_until_ms: int | None
    has_passkey: bool
    has_refresh_token: bool

    @property
    def is_new(self) -> bool:
        """Invited, and not yet taken up by anyone."""
        return self.password_hash is None and self.oidc_subject is None and self.signed_in_at_ms is None

    def uses(self, issuer: str | None) -> bool:
        return issuer is not None and self.oidc_issuer == issuer


def clean_name(field: str, text: str, *, required: bool = True) -> str:
    """One line, which is safe to print anywhere."""
    name = " ".join(text.split())
    if required and not name:
        raise invalid(field, "is blank; give some text.")
    if len(name) > _MAX_NAME_LENGTH:
        raise invalid(field, f"is over {_MAX_NAME_LENGTH} characters.")
    if defuse(name) != name:
        raise invalid(field, f"holds a control character: {defuse(name)}")
    return name


def clean_email(text: str) -> str:
    if not (email := normal_name(text)):
        raise invalid("email", "is required.")
    if len(email) > _MAX_EMAIL_LENGTH or reveal(email) != email or not _EMAIL.fullmatch(email):
        raise invalid(
            "email", f"“{reveal(text)[:80]}” is not an address alone, such as reviewer@example.com."
        )
    return email


def split_names(typed: str) -> list[str]:
    """Names may hold spaces, so only commas, semicolons and line breaks part them."""
    return [name for part in re.split("[,;\n]", typed) if (name := part.strip())]


def clean_other_names(names: Iterable[str]) -> tuple[str, ...]:
    cleaned = {normal_name(clean_name("other_names", name, required=False)) for name in names} - {""}
    for name in cleaned:
        # An Action lists its readers, reviewers and voters by id, and nobody may pass for one of those.
        if name.startswith(_ID_PREFIXES):
            raise invalid("other_names", f"holds `{name}`, which looks like an id; give a login or address.")
        if name.startswith(GROUP):
            raise invalid("other_names", f"holds `{name}`; only an admin puts people in a group.")
        if split_names(name) != [name]:
            raise invalid("other_names", f"holds `{name}`; give each name by itself.")
        if reveal(name) != name:
            raise invalid("other_names", f"holds an invisible character: {reveal(name)}")
    if len(cleaned) > MAX_OTHER_NAMES:
        raise invalid("other_names", f"cannot be more than {MAX_OTHER_NAMES}.")
    return tuple(sorted(cleaned))


def role_flags(role: str) -> dict[str, bool]:
    if role not in ("reviewer", "auditor", "admin"):
        raise invalid("role", "must be reviewer, auditor or admin.")
    return {"is_admin": role == "admin", "is_auditor": role == "auditor"}


def with_one_role(person: Person, asked: AddUser | UpdateUser) -> Person:
    """A role that is given takes the place of the other."""
    if asked.is_admin is True and asked.is_auditor is True:
        raise invalid("is_auditor", "an auditor only reads, and so cannot be an admin too.")
    return replace(
        person,
        is_admin=person.is_admin and asked.is_auditor is not True,
        is_auditor=person.is_auditor and asked.is_admin is not True,
    )


def check_password(password: str, email: str) -> None:
    if len(password) < MIN_PASSWORD_LENGTH:
        raise invalid("password", f"needs at least {MIN_PASSWORD_LENGTH} characters; a few words do well.")
    if len(password) > MAX_PASSWORD_LENGTH:
        raise invalid("password", f"is over {MAX_PASSWORD_LENGTH} characters.")
    if len(set(password)) < 5 or normal_name(password) == email:
        raise invalid("password", "is too easy to guess; try a few unrelated words.")


def an_admin_can_sign_in(accounts: Iterable[Account], issuer: str | None) -> bool:
    return _best_standing(accounts, issuer) == _CAN_SIGN_IN


def require_an_admin_left(accounts: Sequence[Account], changed: Account, issuer: str | None) -> None:
    """An invited admin may never arrive, so they do not replace one who can sign in."""
    after = [changed if account.person.id == changed.person.id else account for account in accounts]
    if _best_standing(after, issuer) < _best_standing(accounts, issuer):
        raise Refusal(
            Code.INVALID_STATE,
            f"{changed.person.email} is the last admin. First make someone else an admin, and have them "
            "sign in.",
        )


_NOT_ADMIN, _INVITED, _CAN_SIGN_IN = range(3)


def _best_standing(accounts: Iterable[Account], issuer: str | None) -> int:
    return max((_standing(one, issuer) for one in accounts), default=_NOT_ADMIN)


def _standing(account: Account, issuer: str | None) -> int:
    if not (account.person.is_admin and account.person.is_active):
        return _NOT_ADMIN
    return _CAN_SIGN_IN if account.password_hash or account.has_passkey or account.uses(issuer) else _INVITED


def patched(old: S, change: Struct) -> S:
    return replace(old, **{name: value for name, value in asdict(change).items() if value is not UNSET})


def differences(old: S, new: S) -> JsonObject:
    """What changed, for the admin log."""
    before = asdict(old)
    return {
        name: {"from": before[name], "to": value}
        for name, value in asdict(new).items()
        if value != before[name]
    }
