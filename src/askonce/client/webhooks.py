"""Checking that a webhook came from the server."""

from collections.abc import Mapping

import msgspec
import standardwebhooks

from askonce.client.errors import ConfigurationError, InvalidWebhook
from askonce.protocol.webhooks import Webhook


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
        return msgspec.json.decode(body, type=Webhook)
    except (standardwebhooks.WebhookVerificationError, ValueError, msgspec.DecodeError) as error:
        raise InvalidWebhook(f"The webhook is refused: {error}.") from error
