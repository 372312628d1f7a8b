"""The idempotency layer: a retried write replays its first response.

rules/       pure: what a key is, what its record means, what a failure does to it
stores/      compare and swap, on SQL, Redis or memory
runs/        one run under its key: reserve, renew, seal, end
http/        a request and its response, for any server interface
asgi/  wsgi/  django/  fastapi.py  functions/  proxy/      the interfaces
"""

from askonce.idempotency.asgi.middleware import IdempotencyMiddleware
from askonce.idempotency.errors import (
    IdempotencyError,
    InProgressError,
    KeyInvalidError,
    KeyReusedError,
    NotReplayableError,
    OutcomeUnknownError,
    RefusedError,
    ReplayedFailureError,
    ScopeRequiredError,
    SetupError,
    StoreUnavailableError,
    TransactionError,
)
from askonce.idempotency.functions.decorator import idempotent
from askonce.idempotency.http.markers import (
    data_write,
    key_from,
    key_optional,
    read_only,
    release_on,
    rerun_if_abandoned,
    transactional,
)
from askonce.idempotency.http.scopes import by_header, from_dependency
from askonce.idempotency.rules.records import KeyOutcome
from askonce.idempotency.runs.attempt import Attempt, current
from askonce.idempotency.runs.open_stores import close_stores
from askonce.idempotency.runs.settings import Event
from askonce.idempotency.wsgi.middleware import WSGIIdempotencyMiddleware

__all__ = [
    "Attempt",
    "Event",
    "IdempotencyError",
    "IdempotencyMiddleware",
    "InProgressError",
    "KeyInvalidError",
    "KeyOutcome",
    "KeyReusedError",
    "NotReplayableError",
    "OutcomeUnknownError",
    "RefusedError",
    "ReplayedFailureError",
    "ScopeRequiredError",
    "SetupError",
    "StoreUnavailableError",
    "TransactionError",
    "WSGIIdempotencyMiddleware",
    "by_header",
    "close_stores",
    "current",
    "data_write",
    "from_dependency",
    "idempotent",
    "key_from",
    "key_optional",
    "read_only",
    "release_on",
    "rerun_if_abandoned",
    "transactional",
]  # fmt: skip
