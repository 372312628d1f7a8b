"""Asking an OpenID Connect provider who someone is: the code flow, with PKCE, state and nonce."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from msgspec import Struct

from askonce.extras import needs_extra
from askonce.protocol.errors import Code, Refusal
from askonce.server.core.settings import DISCOVERY_PATH, Provider, Settings
from askonce.server.features.accounts.rules.single_sign_on import ProviderIdentity

CALLBACK_PATH = "/sign-in/oidc/callback"
_TIMEOUT_SECONDS = 10

log = logging.getLogger(__name__)


class Trip(Struct, frozen=True):
    """What a browser carries to the provider and back, to prove that it began this sign-in."""

    state: str
    nonce: str
    code_verifier: str


async def depart(provider: Provider, public_url: str) -> tuple[str, Trip]:
    """Where to send the browser."""
    with _reported():
        made = await _client(provider).create_authorization_url(public_url + CALLBACK_PATH)
    return made["url"], Trip(made["state"], made["nonce"], made["code_verifier"])


async def identify(provider: Provider, public_url: str, trip: Trip, code: str) -> ProviderIdentity:
    client = _client(provider)
    with _reported():
        token = await client.fetch_access_token(
            public_url + CALLBACK_PATH, code=code, code_verifier=trip.code_verifier
        )
        found = token["userinfo"] = await client.parse_id_token(token, trip.nonce)
        if found is None:
            raise ValueError("the provider sent no ID token")
        if "email_verified" not in found and "userinfo_endpoint" in client.server_metadata:
            found = await client.userinfo(token=token)
    # Some providers send the flag as a string.
    is_verified = found.get("email_verified") in (True, "true")
    email = str(found.get("email") or "") if is_verified else ""
    return ProviderIdentity(provider.issuer, str(found["sub"]), email, str(found.get("name") or ""))


def check(settings: Settings) -> None:
    """Fail at start-up, instead of at the first sign-in, if the extra is missing."""
    if settings.provider:
        _client(settings.provider)


@cache
def _client(provider: Provider) -> Any:
    """Authlib's client, which remembers the provider's endpoints and keys."""
    with needs_extra("oidc", "Single sign-on"):
        from authlib.integrations.starlette_client import OAuth

    return OAuth().register(
        "provider",
        client_id=provider.client_id,
        client_secret=provider.client_secret,
        server_metadata_url=provider.issuer + DISCOVERY_PATH,
        client_kwargs={
            "scope": "openid email profile",
            "code_challenge_method": "S256",
            "timeout": _TIMEOUT_SECONDS,
        },
    )


@contextmanager
def _reported() -> Iterator[None]:
    """Whatever goes wrong with the provider's answer, nobody is signed in and the log says why."""
    try:
        yield
    except Exception as error:
        log.warning("Single sign-on failed: %s: %s", type(error).__name__, error)
        raise Refusal(
            Code.UNAVAILABLE,
            "The sign-in provider could not confirm who you are. Try again; the server's log has the cause.",
        ) from None
