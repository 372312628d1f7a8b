"""The bodies and responses of the admin API for open Actions."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from askonce.protocol.fields import Environment, Input, Name, Prose, ShortText, Timestamp


class Selection(Input, kw_only=True):
    """The open Actions that pass every filter given."""

    environment: Environment = "live"
    source_id: Annotated[Name, Meta(description="A Source's id or name.")] | None = None
    search: Annotated[ShortText, Meta(description="Words of a title or key, or an Action's id.")] = ""
    stranded: Annotated[bool, Meta(description="Only those that nobody can approve.")] = False
    asked_before: Timestamp | None = None


class CancelMany(Selection, kw_only=True):
    reason: Prose = ""


class Selected(Struct, kw_only=True):
    id: str
    source_id: str
    title: str
    #: Why nobody can approve it; null if somebody can.
    stranded: str | None


class Backlog(Struct, kw_only=True):
    count: int
    #: Send this with a cancellation, so that it takes only what was counted.
    asked_before: datetime
    #: The newest, up to 50.
    first: list[Selected]


class Cancellation(Struct, kw_only=True):
    #: How many were selected. One that a person decides while the rest are being cancelled stays decided.
    count: int
    asked_before: datetime


class Departure(Struct):
    """What deactivating a person would break."""

    warnings: list[str]
