"""Sources: their policies, caps, keys and webhook secrets, and the first one that a new server makes."""

from pathlib import Path

from askonce.server.core.hooks import Guard
from askonce.server.feature import Feature
from askonce.server.features.actions.charges import require_room
from askonce.server.features.actions.records import ACTIONS
from askonce.server.features.sources import operations, pages, store
from askonce.server.http.route import Route

_ONE = "/v1/admin/sources/{source_id}"

FEATURE = Feature(
    routes=[
        Route("GET", "/v1/admin/sources", operations.list_all),
        Route("POST", "/v1/admin/sources", operations.add, statuses=(201,)),
        Route("GET", _ONE, operations.get),
        Route("PATCH", _ONE, operations.update),
        Route("GET", f"{_ONE}/activity", operations.activity),
        Route("POST", f"{_ONE}/keys", operations.rotate_key, statuses=(201,)),
        Route("DELETE", f"{_ONE}/keys/{{key_id}}", operations.revoke_key),
        Route("POST", f"{_ONE}/webhook-secrets", operations.rotate_webhook_secret, statuses=(201,)),
    ],
    guards=[Guard(ACTIONS, require_room)],
    purges=[store.purge_webhook_secrets],
    pages=pages.PAGES,
    folder=Path(__file__).parent,
)
