"""The bodies and responses of the API for people and their tokens."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from askonce.protocol.admin import Lifetime
from askonce.protocol.fields import Input, Name, OptionalName

MAX_OTHER_NAMES = 20

OtherNames = Annotated[
    list[Name],
    Meta(max_length=MAX_OTHER_NAMES, description="What else `requested_by` may call them, such as a login."),
]


class AddUser(Input):
    email: Name
    is_admin: bool = False
    with_token: bool = False
    display_name: OptionalName = ""
    other_names: OtherNames = []
    is_auditor: bool = False
    token_expires_in: Lifetime | None = None


class NewUser(Struct, omit_defaults=True):
    id: str
    invite_url: str
    token: str | None = None


class UpdateUser(Input):
    """What is left out stays as it is."""

    display_name: OptionalName | UnsetType = UNSET
    other_names: OtherNames | UnsetType = UNSET
    is_admin: bool | UnsetType = UNSET
    is_active: bool | UnsetType = UNSET
    is_auditor: bool | UnsetType = UNSET


class AddOtherNames(Input):
    other_names: OtherNames


Lapse = Literal["refused", "unconfirmed", "unconnected"]


class User(Struct, kw_only=True):
    id: str
    email: str
    display_name: str | None
    other_names: list[str] = []
    #: Without `group:`.
    groups: list[str] = []
    is_admin: bool
    is_auditor: bool = False
    is_active: bool
    has_password: bool
    has_single_sign_on: bool
    created_at: datetime
    signed_in_at: datetime | None
    #: Null unless they have an invite or reset link that works.
    link_expires_at: datetime | None = None
    #: When their tokens and sessions stop, unless the sign-in provider vouches for them again before.
    vouched_until: datetime | None = None
    #: Whether the provider has given a refresh token, with which it is asked about them again.
    is_rechecked: bool = False
    #: Why they have stopped: the provider refused, has not been heard from in time, or has never known them.
    lapse: Lapse | None = None

    @property
    def role(self) -> str:
        return "admin" if self.is_admin else "auditor" if self.is_auditor else "reviewer"

    @property
    def state(self) -> str:
        if not self.is_active:
            return "deactivated"
        if self.lapse:
            return "not vouched for"
        if self.signed_in_at:
            return "active"
        return "invited" if self.link_expires_at else "invite ended"


class Link(Struct):
    """The only time that this link is shown."""

    url: str
    expires_at: datetime


class AddToken(Input):
    label: OptionalName = ""
    expires_in: Lifetime | None = None
