"""The bodies and responses of the API for groups, and for standing in."""

from datetime import datetime
from typing import Annotated

from msgspec import UNSET, Meta, Struct, UnsetType

from askonce.protocol.fields import Input, Name, OptionalName, Prose, Timestamp
from askonce.protocol.responses import Reviewer

Members = Annotated[list[Name], Meta(max_length=1000, description="Email addresses or user ids.")]
Follows = Annotated[Name, Meta(description="A value of the sign-in provider's groups claim.")]


class AddGroup(Input):
    name: Name
    members: Members = []
    follows: Follows | None = None


class ChangeGroup(Input):
    """With `follows` null, the group keeps its members and is edited by hand from then on."""

    add: Members = []
    remove: Members = []
    follows: Follows | UnsetType | None = UNSET


class LeavingQuery(Input):
    """Each has commas between. With neither `remove` nor `follows`, the whole group goes."""

    remove: Prose = ""
    add: Prose = ""
    follows: OptionalName = ""


class Group(Struct, kw_only=True):
    #: Without `group:`.
    name: str
    members: list[Reviewer]
    #: How many of them are active and no auditors.
    eligible_count: int
    #: The value of the sign-in provider's groups claim whose holders are its members.
    follows: str | None = None


class NameStandIn(Input):
    stand_in: Annotated[Name, Meta(description="An email address or a user id.")]
    ends_at: Timestamp
    starts_at: Annotated[Timestamp, Meta(description="By default, now.")] | None = None


class Absence(Struct, kw_only=True):
    person: Reviewer
    stand_in: Reviewer
    starts_at: datetime
    ends_at: datetime
