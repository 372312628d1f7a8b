"""Checking that a webhook came from the server."""

from collections.abc import Mapping
from typing import Any, get_args

import msgspec
import standardwebhooks

from askonce.client.errors import ConfigurationError, InvalidWebhook
from askonce.protocol.fields import JsonObject, Status
from askonce.protocol.tolerant import Unknown, read, read_json
from askonce.protocol.webhooks import Webhook, WebhookData, WebhookType


class _AnyWebhook(Webhook, kw_only=True):
    data: JsonObject  # type: ignore[assignment]


def verify_webhook(body: bytes | str, headers: Mapping[str, str], secret: str) -> Webhook:
    """The event in a request that was signed with the Source's `whsec_` secret in the last five minutes.

    `body` must be exactly as received. Deliveries repeat, so act once for each `id`.
    """
    try:
        verifier = standardwebhooks.Webhook(secret.strip())
    except (ValueError, standardwebhooks.webhooks.EmptyWebhookSecretError):
        raise ConfigurationError("The webhook secret should be the Source's whsec_… value.") from None
    try:
        verifier.verify(body, dict(headers.items()), json_parse=False)
        return _event(read_json(body, _AnyWebhook))
    except (standardwebhooks.WebhookVerificationError, ValueError, msgspec.DecodeError) as error:
        raise InvalidWebhook(f"The webhook is refused: {error}.") from error


def _event(sent: _AnyWebhook) -> Webhook:
    """A type or a status that this version does not know is passed on, but never as an approval."""
    is_known = sent.type in get_args(WebhookType)
    if not (is_known and sent.data.get("status") in get_args(Status)):
        sent.data["approved"] = False
    data: Any = read(sent.data, WebhookData) if is_known else Unknown(sent.data)
    return Webhook(id=sent.id, type=sent.type, created_at=sent.created_at, data=data)
