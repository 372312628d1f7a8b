"""The routes that manage Sources and people."""

from askonce.server.features.accounts.operations import people, tokens
from askonce.server.features.audit import operations as audit
from askonce.server.features.sources import operations as sources
from askonce.server.http.route import Route

_SOURCE = "/v1/admin/sources/{source_id}"
_USER = "/v1/admin/users/{user_id}"
_CREATED = (201,)

ROUTES = [
    Route("GET", "/v1/me", people.get_own),
    Route("GET", "/v1/me/tokens", tokens.list_own),
    Route("DELETE", "/v1/me/tokens/{token_id}", tokens.revoke_own),
    Route("GET", "/v1/admin/sources", sources.list_all),
    Route("POST", "/v1/admin/sources", sources.add, statuses=_CREATED),
    Route("GET", _SOURCE, sources.get),
    Route("PATCH", _SOURCE, sources.update),
    Route("GET", f"{_SOURCE}/activity", sources.activity),
    Route("POST", f"{_SOURCE}/keys", sources.rotate_key, statuses=_CREATED),
    Route("DELETE", f"{_SOURCE}/keys/{{key_id}}", sources.revoke_key),
    Route("POST", f"{_SOURCE}/webhook-secrets", sources.rotate_webhook_secret, statuses=_CREATED),
    Route("GET", "/v1/admin/users", people.list_all),
    Route("POST", "/v1/admin/users", people.add, statuses=_CREATED),
    Route("GET", _USER, people.get),
    Route("PATCH", _USER, people.update),
    Route("POST", f"{_USER}/links", people.make_link, statuses=_CREATED),
    Route("GET", f"{_USER}/tokens", tokens.list_for),
    Route("DELETE", f"{_USER}/tokens/{{token_id}}", tokens.revoke_for),
    Route("GET", "/v1/admin/audit", audit.export),
]
