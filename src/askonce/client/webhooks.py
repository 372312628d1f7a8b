"""Checking that a webhook came from the server."""

from collections.abc import Mapping
from typing import Any, get_args

import msgspec
import standardwebhooks

from askonce.client.errors import ConfigurationError, InvalidWebhook
from askonce.protocol.fields import JsonObject, Verdict
from askonce.protocol.tolerant import Unknown, read, read_json
from askonce.protocol.webhooks import CallData, CallType, Webhook, WebhookData, WebhookType


class _AnyWebhook(Webhook, kw_only=True):
    data: JsonObject  # type: ignore[assignment]


def verify_webhook(
    body: bytes | str, headers: Mapping[str, str], secret: str, *, allow_test: bool = False
) -> Webhook:
    """The event in a request that was signed with the Source's `whsec_` secret in the last five minutes.

    `body` must be exactly as received. Deliveries repeat, so act once for each `id`. A test key can
    approve its own questions, and its events have the same signature, so they pass only with `allow_test`.
    """
    try:
        verifier = standardwebhooks.Webhook(secret.strip())
    except (ValueError, standardwebhooks.webhooks.EmptyWebhookSecretError):
        raise ConfigurationError("The webhook secret should be the Source's whsec_… value.") from None
    try:
        verifier.verify(body, dict(headers.items()), json_parse=False)
        event = _event(read_json(body, _AnyWebhook))
    except (standardwebhooks.WebhookVerificationError, ValueError, msgspec.DecodeError) as error:
        raise InvalidWebhook(f"The webhook is refused: {error}.") from error
    if event.data.environment not in ("live", None) and not allow_test:
        raise InvalidWebhook(
            f"The webhook is refused: it is from the {event.data.environment} environment, whose key can "
            "approve its own questions. Pass allow_test=True if that is meant."
        )
    return event


def _event(sent: _AnyWebhook) -> Webhook:
    """A type or a verdict that this version does not know is passed on, but never as an approval."""
    is_known = sent.type in get_args(WebhookType)
    if not (is_known and sent.data.get("verdict", "pending") in get_args(Verdict)):
        sent.data["approved"] = False
    shape = CallData if sent.type in get_args(CallType) else WebhookData
    data: Any = read(sent.data, shape) if is_known else Unknown(sent.data)
    return Webhook(id=sent.id, type=sent.type, created_at=sent.created_at, data=data)
