"""Every route of the JSON API. Requests are matched from the top, so the busiest come first."""

from askonce.idempotency.rules import KeyPolicy
from askonce.protocol.receipts import KEY_SET_PATH
from askonce.server.core.callers import PEOPLE, SOURCES
from askonce.server.features.actions.operations import actions, reading
from askonce.server.features.receipts import operations as receipts
from askonce.server.http import accounts, integrations, status
from askonce.server.http import probes as monitoring
from askonce.server.http.route import Route

ROUTES = [
    Route("POST", "/v1/actions", actions.create, statuses=(201, 200)),
    Route("GET", "/v1/source/actions/{action_id}", reading.get, only=SOURCES),
    Route("POST", "/v1/actions/{action_id}/decision", actions.decide),
    # A replayed 201 would tell a second worker that it is the first.
    Route(
        "POST",
        "/v1/actions/{action_id}/execution",
        actions.claim,
        statuses=(201, 200),
        keys=KeyPolicy.IGNORED,
    ),
    Route("POST", "/v1/actions/{action_id}/outcome", actions.report_outcome, statuses=(201, 200)),
    Route("POST", "/v1/actions/{action_id}/resolve", actions.resolve),
    Route("POST", "/v1/actions/{action_id}/cancel", actions.cancel),
    Route("PATCH", "/v1/actions/{action_id}", actions.patch),
    Route("GET", "/v1/source/actions", reading.list_own),
    Route("GET", "/v1/source/actions/{action_id}/events", reading.list_events, only=SOURCES),
    Route("GET", "/v1/source/asked", reading.get_as_asked),
    Route("GET", "/v1/me/actions", reading.list_visible),
    Route("GET", "/v1/actions/{action_id}", reading.get, only=PEOPLE),
    Route("GET", "/v1/actions/{action_id}/events", reading.list_events, only=PEOPLE),
    Route("GET", "/v1/whoami", status.whoami),
    Route("GET", "/health", status.health, wrapped=False),
    Route("GET", KEY_SET_PATH, receipts.public_keys, wrapped=False),
    Route("POST", "/v1/admin/receipt-keys", receipts.rotate_key),
    Route("DELETE", "/v1/admin/receipt-keys/{kid}", receipts.withdraw_key),
    *monitoring.ROUTES,
    *accounts.ROUTES,
    *integrations.ROUTES,
]
