"""The idempotency layer: a retried write replays its first response.

Names are imported on first use, so that the server, which needs only `rules`, loads none of the rest.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from askonce.idempotency.asgi import IdempotencyMiddleware as IdempotencyMiddleware
    from askonce.idempotency.attempt import Attempt as Attempt
    from askonce.idempotency.attempt import current as current
    from askonce.idempotency.claim import Event as Event
    from askonce.idempotency.decorator import idempotent as idempotent
    from askonce.idempotency.errors import *  # noqa: F403
    from askonce.idempotency.leases import Outcome as Outcome
    from askonce.idempotency.ledger import close_stores as close_stores
    from askonce.idempotency.routes import data_write as data_write
    from askonce.idempotency.routes import key_optional as key_optional
    from askonce.idempotency.routes import read_only as read_only
    from askonce.idempotency.routes import rerun_if_abandoned as rerun_if_abandoned
    from askonce.idempotency.routes import transactional as transactional
    from askonce.idempotency.scopes import by_header as by_header
    from askonce.idempotency.scopes import from_dependency as from_dependency
    from askonce.idempotency.wsgi import WSGIIdempotencyMiddleware as WSGIIdempotencyMiddleware

_EXPORTS = {
    "asgi": "IdempotencyMiddleware",
    "attempt": "Attempt current",
    "claim": "Event",
    "decorator": "idempotent",
    "errors": """IdempotencyError InProgressError KeyInvalidError KeyReusedError NotReplayableError
        OutcomeUnknownError RefusedError ReplayedFailureError ScopeRequiredError StoreUnavailableError
        TransactionError""",
    "leases": "Outcome",
    "ledger": "close_stores",
    "routes": "data_write key_optional read_only rerun_if_abandoned transactional",
    "scopes": "by_header from_dependency",
    "wsgi": "WSGIIdempotencyMiddleware",
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names.split()}

if not TYPE_CHECKING:  # Type checkers would otherwise accept any name.
    __all__ = sorted(_MODULE_OF)

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
        return value
