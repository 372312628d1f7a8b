"""A terminal webhook's body and signatures."""

import hmac
from collections.abc import Sequence
from typing import cast

import msgspec
import standardwebhooks

from askonce.protocol.fields import from_ms
from askonce.protocol.webhooks import MAX_WEBHOOK_BYTES, Webhook, WebhookData, WebhookType
from askonce.server.rules.deciding import chosen_option
from askonce.server.rules.state import ActionRecord, Closing

_encode = msgspec.json.Encoder().encode


def webhook_body(event_id: str, action: ActionRecord, closing: Closing) -> bytes:
    """Made only of what is final once an Action has closed, so every attempt sends the same bytes."""
    is_resolved = action.status == "resolved"
    data = WebhookData(
        action_id=action.id,
        source_id=action.source_id,
        environment=action.environment,
        status=action.status,
        action_version=action.version,
        fingerprint=action.fingerprint,
        content_fingerprint=action.content_fingerprint,
        dedupe_key=action.dedupe_key,
        resolution_option_id=chosen_option(closing.response),
        response=closing.response,
        resolution_reason=closing.reason,
        resolved_by_type=closing.by.type if is_resolved else None,
        resolved_by=closing.by.id if is_resolved else None,
        receipt=closing.receipt,
    )
    kind = cast(WebhookType, f"action.{action.status}")
    webhook = Webhook(id=event_id, type=kind, created_at=from_ms(closing.at_ms), data=data)
    # The receipt goes first: it holds the response, so it is the larger.
    if len(body := _encode(webhook)) > MAX_WEBHOOK_BYTES:
        data.receipt, data.omitted = None, ["receipt"]
        body = _encode(webhook)
    if len(body) > MAX_WEBHOOK_BYTES:
        data.response, data.omitted = None, ["receipt", "response"]
        body = _encode(webhook)
    return body


def signature_headers(event_id: str, body: bytes, secrets: Sequence[str], seconds: int) -> dict[str, str]:
    """Sign both ways. `secrets` are newest first; ActionBox's header has room only for the newest."""
    moment = from_ms(seconds * 1000)
    standard = (standardwebhooks.Webhook(secret).sign(event_id, moment, body) for secret in secrets)
    actionbox = hmac.digest(secrets[0].encode(), b"%d.%b" % (seconds, body), "sha256")
    return {
        "Webhook-Id": event_id,
        "Webhook-Timestamp": str(seconds),
        "Webhook-Signature": " ".join(standard),
        "X-Actionbox-Timestamp": str(seconds),
        "X-Actionbox-Signature": f"v1={actionbox.hex()}",
    }
