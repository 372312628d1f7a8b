"""What the server posts to a `callback_url` when an Action closes, or a reviewer wants something of it."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from askonce.protocol.content import Gate
from askonce.protocol.fields import ActorType, Environment, JsonObject, Status, Verdict
from askonce.protocol.interactions import Response

MAX_WEBHOOK_BYTES = 262_144

#: Only for an asker that has opted in, with `controls` or `context_request_mode`.
CallType = Literal["action.control_requested", "action.context_requested"]
WebhookType = Literal["action.resolved", "action.cancelled", "action.expired", CallType]


class WebhookData(Struct, kw_only=True):
    """The Action, under the names that the Actions API uses."""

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


class CallData(WebhookData, kw_only=True):
    """A reviewer wants something of the Source. It never carries a decision."""

    #: On a press. Act once for each `control_request_id`, and report the result under it.
    control_request_id: str | None = None
    control_key: str | None = None
    #: On a reviewer's question.
    context_request_id: str | None = None
    question: str | None = None
    requested_fields: list[str] = []
    #: Who pressed, or asked.
    requested_by_name: str | None = None


class Webhook(Struct, kw_only=True):
    """`id` is that of the Action's event, and is the same on every attempt."""

    id: str
    type: WebhookType
    created_at: datetime
    data: WebhookData
