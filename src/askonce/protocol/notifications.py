"""Destinations and the delivery log, as the API takes and returns them."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from askonce.protocol.fields import MAX_WAIT_SECONDS, Input, Name
from askonce.protocol.requests import PageQuery
from askonce.protocol.webhooks import WebhookType

AppriseUrl = Annotated[
    str, Meta(min_length=1, max_length=4096, description="An Apprise URL. It is never shown again.")
]
DestinationName = Annotated[str, Meta(max_length=100, description="By default, the service's name.")]
NoticeKind = Literal["new", "changed", "reminder", "outcome_unknown"]
DeliveryKind = Literal[WebhookType, NoticeKind, "test"]
DeliveryStatus = Literal["pending", "sent", "skipped", "failed"]


class AddOwnDestination(Input):
    url: AppriseUrl
    name: DestinationName = ""


class AddDestination(AddOwnDestination):
    """For one Source (by id or name), for one person (by id or email) or, with neither, for every Source."""

    source_id: Name | None = None
    user_id: Name | None = None

    def __post_init__(self) -> None:
        if self.source_id and self.user_id:
            raise ValueError("give `source_id` or `user_id`, not both")


class Delivery(Struct, kw_only=True):
    """A webhook, or one Action's part in a notification."""

    id: str
    kind: DeliveryKind
    status: DeliveryStatus
    action_id: str | None
    action_title: str | None
    #: Null for a webhook.
    destination_id: str | None
    #: A destination's name, or a tag that stands for a webhook's host, which is never shown.
    recipient: str
    attempts: int
    #: What went wrong at the last attempt, why it was skipped, or that it went in a digest.
    detail: str | None
    created_at: datetime
    updated_at: datetime
    next_attempt_at: datetime | None


class Destination(Struct, kw_only=True):
    id: str
    name: str
    service: str
    source_id: str | None
    user_id: str | None
    #: The Source's name or the person's email address; null for every Source.
    audience: str | None
    created_at: datetime
    last_delivery: Delivery | None = None


class SetPersonalServices(Input):
    """What people may use for destinations of their own, such as `slack` or `ntfys://ntfy.example.com`."""

    allowed: Annotated[list[Name], Meta(max_length=100)]


class PersonalServices(Struct):
    allowed: list[str]


class DeliveryQuery(PageQuery):
    status: DeliveryStatus | None = None
    action_id: Name | None = None
    destination_id: Name | None = None


class DeliveryWait(Input):
    wait_seconds: Annotated[int, Meta(ge=0, le=MAX_WAIT_SECONDS)] = 0
