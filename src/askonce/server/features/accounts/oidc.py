"""Asking an OpenID Connect provider who someone is: the code flow, with PKCE, state and nonce."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any
from urllib.parse import urlsplit

from msgspec import Struct

from askonce.extras import needs_extra
from askonce.protocol.errors import Code, Refusal
from askonce.server.core.settings import Settings, SetupError
from askonce.server.features.accounts.rules.single_sign_on import ProviderIdentity

CALLBACK_PATH = "/sign-in/oidc/callback"
_DISCOVERY_PATH = "/.well-known/openid-configuration"
_TIMEOUT_SECONDS = 10

log = logging.getLogger(__name__)


class Trip(Struct, frozen=True):
    """What a browser carries to the provider and back, to prove that it began this sign-in."""

    state: str
    nonce: str
    code_verifier: str


class Provider(Struct, frozen=True):
    issuer: str
    client_id: str
    client_secret: str | None
    name: str
    redirect_uri: str
    #: People with an address at one of these domains get a reviewer's account without an invitation.
    signup_domains: frozenset[str]

    def __repr__(self) -> str:
        return f"Provider({self.issuer})"

    async def depart(self) -> tuple[str, Trip]:
        """Where to send the browser."""
        with _reported():
            made = await _client(self).create_authorization_url(self.redirect_uri)
        return made["url"], Trip(made["state"], made["nonce"], made["code_verifier"])

    async def identify(self, trip: Trip, code: str) -> ProviderIdentity:
        client = _client(self)
        with _reported():
            token = await client.fetch_access_token(
                self.redirect_uri, code=code, code_verifier=trip.code_verifier
            )
            found = token["userinfo"] = await client.parse_id_token(token, trip.nonce)
            if found is None:
                raise ValueError("the provider sent no ID token")
            if "email_verified" not in found and "userinfo_endpoint" in client.server_metadata:
                found = await client.userinfo(token=token)
        # Some providers send the flag as a string.
        is_verified = found.get("email_verified") in (True, "true")
        email = str(found.get("email") or "") if is_verified else ""
        return ProviderIdentity(self.issuer, str(found["sub"]), email, str(found.get("name") or ""))


def issuer(settings: Settings) -> str | None:
    url = settings.variables.get("ASKONCE_OIDC_ISSUER", "")
    return url.removesuffix(_DISCOVERY_PATH).rstrip("/") or None


def provider(settings: Settings) -> Provider | None:
    variables = settings.variables
    if not any(name.startswith("ASKONCE_OIDC_") for name in variables):
        return None
    url, client_id = issuer(settings), variables.get("ASKONCE_OIDC_CLIENT_ID")
    if not (url and client_id):
        raise SetupError("Single sign-on needs both ASKONCE_OIDC_ISSUER and ASKONCE_OIDC_CLIENT_ID.")
    if not _is_secure(url):
        raise SetupError("ASKONCE_OIDC_ISSUER must be an https:// URL, unless it is on this machine.")
    domains = variables.get("ASKONCE_OIDC_SIGNUP_DOMAINS", "").lower().replace(",", " ").split()
    return Provider(
        issuer=url,
        client_id=client_id,
        client_secret=variables.get("ASKONCE_OIDC_CLIENT_SECRET"),
        name=variables.get("ASKONCE_OIDC_NAME", "single sign-on"),
        redirect_uri=settings.public_url + CALLBACK_PATH,
        signup_domains=frozenset(domain.removeprefix("@") for domain in domains),
    )


def check(settings: Settings) -> None:
    """Fail at start-up, instead of at the first sign-in, on wrong settings or a missing extra."""
    if configured := provider(settings):
        _client(configured)


def _is_secure(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    is_local = parts.scheme == "http" and parts.hostname in ("127.0.0.1", "::1", "localhost")
    return is_local or (parts.scheme == "https" and bool(parts.hostname))


@cache
def _client(provider: Provider) -> Any:
    """Authlib's client, which remembers the provider's endpoints and keys."""
    with needs_extra("oidc", "Single sign-on"):
        from authlib.integrations.starlette_client import OAuth

    return OAuth().register(
        "provider",
        client_id=provider.client_id,
        client_secret=provider.client_secret,
        server_metadata_url=provider.issuer + _DISCOVERY_PATH,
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
