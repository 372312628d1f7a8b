"""A request, to a person or to an API, takes effect once however often it is retried.

These names are the SDK. Each is imported on first use, so the server and the layer never load it.
"""

from importlib import import_module
from typing import TYPE_CHECKING

# Names not listed here are exceptions.
_MODULES = {
    "Approval": "client.admission",
    "AsyncClient": "client.clients",
    "Client": "client.clients",
    "current_approval": "client.gate",
    "verify_receipt": "client.receipts",
    "Retry": "client.retry",
    "verify_webhook": "client.webhooks",
    "Action": "protocol.responses",
}

__all__ = [
    "Action",
    "ActionChanged",
    "ActionNotOpen",
    "AlreadyClaimed",
    "AlreadyDone",
    "AlreadyVoted",
    "ApiError",
    "Approval",
    "AskonceError",
    "AsyncClient",
    "AttemptRefused",
    "Client",
    "ConfigurationError",
    "DoNotRun",
    "FailedEarlier",
    "Forbidden",
    "IdempotencyKeyReused",
    "InvalidReceipt",
    "InvalidState",
    "InvalidWebhook",
    "NotAnswered",
    "NotApproved",
    "NotFound",
    "OutcomeConflict",
    "OutcomeUnknown",
    "Rejected",
    "Retry",
    "RunningElsewhere",
    "StillOpen",
    "Superseded",
    "Unauthorized",
    "Unavailable",
    "ValidationError",
    "current_approval",
    "verify_receipt",
    "verify_webhook",
]

if TYPE_CHECKING:
    from askonce.client.admission import Approval
    from askonce.client.clients import AsyncClient, Client
    from askonce.client.errors import (
        ActionChanged,
        ActionNotOpen,
        AlreadyClaimed,
        AlreadyDone,
        AlreadyVoted,
        ApiError,
        AskonceError,
        AttemptRefused,
        ConfigurationError,
        DoNotRun,
        FailedEarlier,
        Forbidden,
        IdempotencyKeyReused,
        InvalidReceipt,
        InvalidState,
        InvalidWebhook,
        NotAnswered,
        NotApproved,
        NotFound,
        OutcomeConflict,
        OutcomeUnknown,
        Rejected,
        RunningElsewhere,
        StillOpen,
        Superseded,
        Unauthorized,
        Unavailable,
        ValidationError,
    )
    from askonce.client.gate import current_approval
    from askonce.client.receipts import verify_receipt
    from askonce.client.retry import Retry
    from askonce.client.webhooks import verify_webhook
    from askonce.protocol.responses import Action
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'askonce' has no attribute {name!r}")
        return getattr(import_module(f"askonce.{_MODULES.get(name, 'client.errors')}"), name)

    def __dir__():
        return __all__
