"""A webhook's body and signatures."""

import hmac
from collections.abc import Sequence
from typing import cast

import msgspec
import standardwebhooks
from msgspec.structs import asdict, replace

from askonce.protocol.conversation import ContextRequest, ControlRequest
from askonce.protocol.fields import from_ms
from askonce.protocol.webhooks import MAX_WEBHOOK_BYTES, CallData, Webhook, WebhookData, WebhookType
from askonce.server.features.actions.rules.deciding import chosen_option
from askonce.server.features.actions.rules.state import ActionRecord, Closing

_encode = msgspec.json.Encoder().encode


def webhook_body(event_id: str, action: ActionRecord, closing: Closing) -> bytes:
    """Made only of what is final once an Action has closed, so every attempt sends the same bytes."""
    is_resolved = action.status == "resolved"
    data = replace(
        _as_asked(action),
        status=action.status,
        verdict=closing.verdict,
        resolution_option_id=chosen_option(closing.response),
        response=closing.response,
        approved=closing.verdict == "approved",
        rejected=closing.verdict == "rejected",
        resolution_reason=closing.reason,
        resolved_by_type=closing.by.type if is_resolved else None,
        resolved_by=closing.by.id if is_resolved else None,
        receipt=closing.receipt,
    )
    kind = cast(WebhookType, f"action.{action.status}")
    return _fitted(Webhook(id=event_id, type=kind, created_at=from_ms(closing.at_ms), data=data))


def call_body(event_id: str, action: ActionRecord, wish: ControlRequest | ContextRequest) -> bytes:
    """It never carries a decision, even one made since, so that no receiver acts on that twice."""
    data = CallData(**asdict(_as_asked(action)), requested_by_name=wish.requested_by_name)
    kind: WebhookType
    if isinstance(wish, ControlRequest):
        kind = "action.control_requested"
        data.control_request_id, data.control_key = wish.id, wish.control_key
    else:
        kind = "action.context_requested"
        data.context_request_id, data.question = wish.id, wish.question
        data.requested_fields = wish.requested_fields
    return _fitted(Webhook(id=event_id, type=kind, created_at=wish.requested_at, data=data))


def _as_asked(action: ActionRecord) -> WebhookData:
    return WebhookData(
        action_id=action.id,
        source_id=action.source_id,
        environment=action.environment,
        status="open",
        action_version=action.version,
        fingerprint=action.fingerprint,
        content_fingerprint=action.content_fingerprint,
        title=action.content.title,
        subject=action.subject,
        metadata=action.metadata,
        gate=action.content.gate,
        dedupe_key=action.dedupe_key,
    )


def _fitted(webhook: Webhook) -> bytes:
    data = webhook.data
    # The receipt goes first: it holds the subject and the response, so it is the larger.
    body = _encode(webhook)
    for name in ("receipt", "metadata", "subject", "response"):
        if len(body) >= MAX_WEBHOOK_BYTES and getattr(data, name):
            setattr(data, name, None)
            data.omitted.append(name)
            body = _encode(webhook)
    return body


def signature_headers(
    event_id: str, body: bytes, secrets: Sequence[str], attempt: int, seconds: int
) -> dict[str, str]:
    """Sign both ways. `secrets` are newest first, and attempts count from 1.

    ActionBox's header has room for one signature, so attempts take the secrets in turn, oldest first. A
    receiver that has not switched notices nothing, and one that has accepts a retry.
    """
    secret_in_turn = secrets[-attempt % len(secrets)]
    moment = from_ms(seconds * 1000)
    standard = (standardwebhooks.Webhook(secret).sign(event_id, moment, body) for secret in secrets)
    actionbox = hmac.digest(secret_in_turn.encode(), b"%d.%b" % (seconds, body), "sha256")
    return {
        "Webhook-Id": event_id,
        "Webhook-Timestamp": str(seconds),
        "Webhook-Signature": " ".join(standard),
        "X-Actionbox-Timestamp": str(seconds),
        "X-Actionbox-Signature": f"v1={actionbox.hex()}",
    }
