"""Destinations and the delivery log, as the API takes and returns them."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from askonce.protocol.fields import MAX_WAIT_SECONDS, Input, Name
from askonce.protocol.requests import PageQuery
from askonce.protocol.webhooks import WebhookType

AppriseUrl = Annotated[
    str,
    Meta(
        min_length=1,
        max_length=4096,
        description="An Apprise URL, or an HTTP endpoint's. It is never shown again.",
    ),
]
DestinationName = Annotated[str, Meta(max_length=100, description="By default, the service's name.")]
NoticeKind = Literal[
    "new",
    "changed",
    "reminder",
    "escalated",
    "reassigned",
    "handed_over",
    "outcome_unknown",
    "outcome_disputed",
    "commented",
    "replied",
    "control_failed",
]
DeliveryKind = Literal[WebhookType, NoticeKind, "test", "account"]
DeliveryStatus = Literal["pending", "sent", "skipped", "failed"]


class AddOwnDestination(Input):
    url: AppriseUrl
    name: DestinationName = ""


class AddDestination(AddOwnDestination):
    """For one Source (by id or name), for one person (by id or email) or, with neither, for every Source."""

    source_id: Name | None = None
    user_id: Name | None = None
    #: Send a test first, and add it only if that arrives.
    test_first: bool = False

    def __post_init__(self) -> None:
        if self.source_id and self.user_id:
            raise ValueError("give `source_id` or `user_id`, not both")


class Delivery(Struct, kw_only=True):
    """A webhook, or one Action's part in a notification."""

    id: str
    kind: DeliveryKind
    status: DeliveryStatus
    action_id: str | None
    #: As the latest message gave it; if none has named it, as it is now.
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
    #: Null if there will be none, while one is under way, and while deliveries are held.
    next_attempt_at: datetime | None
    is_under_way: bool = False


class DeliveryAttempt(Struct, kw_only=True):
    """An attempt that has ended. One that the server's death cut short has no record."""

    number: int
    ended_at: datetime
    status: DeliveryStatus
    detail: str | None
    #: What a notification said of this Action. Null for a webhook, whose body is always the same.
    text: str | None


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
    #: Why it cannot work as it stands, if that is known without sending.
    problem: str | None = None


class SetPersonalServices(Input):
    """What people may use for destinations of their own, such as `slack` or `ntfys://ntfy.example.com`."""

    allowed: Annotated[list[Name], Meta(max_length=100)]
    #: The list as you read it. With this only your own changes are made, and nobody else's are undone.
    was: Annotated[list[Name], Meta(max_length=100)] | None = None


class PersonalServices(Struct, omit_defaults=True):
    allowed: list[str]
    #: The destinations that this change stops.
    stopped: list[Destination] = []


class DeliveryQuery(PageQuery):
    status: DeliveryStatus | None = None
    action_id: Name | None = None
    destination_id: Name | None = None


class Resend(Input):
    unless_sent: Annotated[bool, Meta(description="Refuse if it has arrived meanwhile.")] = False


class DeliveryWait(Input):
    wait_seconds: Annotated[int, Meta(ge=0, le=MAX_WAIT_SECONDS)] = 0
