"""What the server posts to a `callback_url` when an Action closes."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from askonce.protocol.content import Gate
from askonce.protocol.fields import ActorType, Environment, JsonObject, Status, Verdict
from askonce.protocol.interactions import Response

MAX_WEBHOOK_BYTES = 262_144

WebhookType = Literal["action.resolved", "action.cancelled", "action.expired"]


class WebhookData(Struct, kw_only=True):
    """The closed Action, under the names that the Actions API uses."""

    action_id: str
    source_id: str
    environment: Environment
    status: Status
    verdict: Verdict = "pending"
    action_version: int
    fingerprint: str
    #: Compare it with that of your own request: a merge may have replaced the question.
    content_fingerprint: str
    title: str = ""
    subject: JsonObject | None = None
    metadata: JsonObject | None = None
    gate: Gate | None = None
    dedupe_key: str | None = None
    resolution_option_id: str | None = None
    response: Response | None = None
    approved: bool = False
    rejected: bool = False
    resolution_reason: str | None = None
    resolved_by_type: ActorType | None = None
    resolved_by: str | None = None
    receipt: str | None = None
    #: The fields that are null only because the body would be too large. Read the Action for them.
    omitted: list[Literal["receipt", "metadata", "subject", "response"]] = []


class Webhook(Struct, kw_only=True):
    """`id` is that of the Action's closing event, and is the same on every attempt."""

    id: str
    type: WebhookType
    created_at: datetime
    data: WebhookData
