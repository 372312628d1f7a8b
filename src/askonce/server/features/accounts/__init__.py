"""People: their accounts, the ways in which they sign in, and their tokens."""

from pathlib import Path

from askonce.server.core import notices, upkeep
from askonce.server.core.hooks import Gauge
from askonce.server.core.service import Service
from askonce.server.feature import Feature
from askonce.server.features.accounts import oidc, rechecks, ways_in
from askonce.server.features.accounts.operations import passkeys, people, tokens
from askonce.server.features.accounts.pages import admin, entry, own, provider
from askonce.server.http.route import Route

_USER = "/v1/admin/users/{user_id}"


def _check(service: Service) -> None:
    oidc.check(service.settings)
    ways_in.check(service)


FEATURE = Feature(
    routes=[
        Route("GET", "/v1/me", people.get_own),
        Route("POST", "/v1/me/other-names", people.add_own_names),
        Route("GET", "/v1/me/tokens", tokens.list_own),
        Route("DELETE", "/v1/me/tokens/{token_id}", tokens.revoke_own),
        Route("GET", "/v1/admin/users", people.list_all),
        Route("POST", "/v1/admin/users", people.add, statuses=(201,)),
        Route("GET", _USER, people.get),
        Route("PATCH", _USER, people.update),
        Route("GET", f"{_USER}/departure", people.foresee_departure),
        Route("POST", f"{_USER}/links", people.make_link, statuses=(201,)),
        Route("GET", f"{_USER}/tokens", tokens.list_for),
        Route("DELETE", f"{_USER}/tokens/{{token_id}}", tokens.revoke_for),
        Route("GET", "/v1/admin/expiring", tokens.list_expiring),
        Route("GET", "/v1/me/passkeys", passkeys.list_own),
        Route("PATCH", "/v1/me/passkeys/{passkey_id}", passkeys.rename_own),
        Route("DELETE", "/v1/me/passkeys/{passkey_id}", passkeys.remove_own),
        Route("GET", "/v1/me/reviewer-keys", passkeys.own_reviewer_keys, wrapped=False),
        Route("GET", f"{_USER}/passkeys", passkeys.list_for),
        Route("DELETE", f"{_USER}/passkeys/{{passkey_id}}", passkeys.remove_for),
        Route("GET", "/v1/admin/reviewer-keys", passkeys.reviewer_keys, wrapped=False),
    ],
    purges=[notices.purge],
    pages=[*entry.PAGES, *provider.PAGES, *own.PAGES, *admin.PAGES],
    workers=[rechecks.ask_again, rechecks.mark_lapses, upkeep.keep_noting_uses, upkeep.mark_expiries],
    gauges=[
        Gauge(
            "credentials_expiring",
            "Keys and tokens that expire soon.",
            "credentials WHERE state = 'expiring' AND is_replaced = 0",
        )
    ],
    folder=Path(__file__).parent,
    check=_check,
)
