"""A request, to a person or to an API, takes effect once however often it is retried.

These names are the SDK. Each is imported on first use, so the server and the layer never load it.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from askonce.client.clients import AsyncClient as AsyncClient
    from askonce.client.clients import Client as Client
    from askonce.client.errors import *  # noqa: F403
    from askonce.client.gate import current_approval as current_approval
    from askonce.client.gate_steps import Approval as Approval
    from askonce.client.receipts import verify_receipt as verify_receipt
    from askonce.client.retry import Retry as Retry
    from askonce.client.webhooks import verify_webhook as verify_webhook
    from askonce.protocol.conversation import ContextRequest as ContextRequest
    from askonce.protocol.responses import Action as Action
    from askonce.protocol.responses import GateStatus as GateStatus
    from askonce.protocol.runs import Run as Run
    from askonce.protocol.watches import Watch as Watch
else:
    _EXPORTS = {
        "client.clients": ["AsyncClient", "Client"],
        "client.errors": [
            "ActionChanged",
            "ActionNotOpen",
            "AlreadyClaimed",
            "AlreadyDone",
            "AlreadyVoted",
            "ApiError",
            "AskonceError",
            "AttemptRefused",
            "ConfigurationError",
            "DoNotRun",
            "FailedEarlier",
            "Forbidden",
            "IdempotencyKeyReused",
            "InvalidReceipt",
            "InvalidState",
            "InvalidWebhook",
            "Lapsed",
            "LineBusy",
            "NotAnswered",
            "NotApproved",
            "NotFound",
            "NotProven",
            "NotUnderstood",
            "OutcomeConflict",
            "OutcomeUnknown",
            "Rejected",
            "Revoked",
            "RunningElsewhere",
            "StillOpen",
            "Superseded",
            "Unauthorized",
            "Unavailable",
            "Unreadable",
            "ValidationError",
        ],
        "client.gate": ["current_approval"],
        "client.gate_steps": ["Approval"],
        "client.receipts": ["verify_receipt"],
        "client.retry": ["Retry"],
        "client.webhooks": ["verify_webhook"],
        "protocol.conversation": ["ContextRequest"],
        "protocol.responses": ["Action", "GateStatus"],
        "protocol.runs": ["Run"],
        "protocol.watches": ["Watch"],
    }
    __all__ = sorted(name for names in _EXPORTS.values() for name in names)

    def __getattr__(name):
        for module, names in _EXPORTS.items():
            if name in names:
                return getattr(import_module(f"askonce.{module}"), name)
        raise AttributeError(f"module 'askonce' has no attribute {name!r}")

    def __dir__():
        return __all__
