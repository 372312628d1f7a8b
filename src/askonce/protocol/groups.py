"""The bodies and responses of the API for groups, and for standing in."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from askonce.protocol.fields import Input, Name, Prose, Timestamp
from askonce.protocol.responses import Reviewer

Members = Annotated[list[Name], Meta(max_length=1000, description="Email addresses or user ids.")]


class AddGroup(Input):
    name: Name
    members: Members = []


class ChangeGroup(Input):
    add: Members = []
    remove: Members = []


class LeavingQuery(Input):
    """Each has commas between. With no `remove`, the whole group goes."""

    remove: Prose = ""
    add: Prose = ""


class Group(Struct, kw_only=True):
    #: Without `group:`.
    name: str
    members: list[Reviewer]
    #: How many of them are active and no auditors.
    eligible_count: int


class NameStandIn(Input):
    stand_in: Annotated[Name, Meta(description="An email address or a user id.")]
    ends_at: Timestamp
    starts_at: Annotated[Timestamp, Meta(description="By default, now.")] | None = None


class Absence(Struct, kw_only=True):
    person: Reviewer
    stand_in: Reviewer
    starts_at: datetime
    ends_at: datetime
