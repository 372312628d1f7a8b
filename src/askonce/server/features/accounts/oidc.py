"""Asking an OpenID Connect provider who someone is: the code flow, with PKCE, state and nonce."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import httpx2
import msgspec
from msgspec import Struct

from askonce.extras import needs_extra
from askonce.protocol.errors import Code, Refusal
from askonce.server.core.settings import DISCOVERY_PATH, Provider, Settings
from askonce.server.features.accounts.rules.single_sign_on import (
    GOOGLE_ISSUERS,
    ProviderIdentity,
    identity_from,
)

CALLBACK_PATH = "/sign-in/oidc/callback"
_TIMEOUT_SECONDS = 10
_SECRET_METHODS = ("client_secret_basic", "client_secret_post")
_WRONG_CLIENT = ("invalid_client", "unauthorized_client")

log = logging.getLogger(__name__)
#: Authlib's clients, which remember a provider's endpoints and keys: one for each way to send the secret.
_clients: dict[Provider, list[Any]] = {}


class Trip(Struct, frozen=True):
    """What a browser carries to the provider and back, to prove that it began this sign-in."""

    state: str
    nonce: str
    code_verifier: str


class _Discovery(Struct):
    issuer: str
    token_endpoint_auth_methods_supported: list[str] = []


async def depart(provider: Provider, public_url: str) -> tuple[str, Trip]:
    """Where to send the browser."""
    with _reported():
        client, *_ = await _clients_for(provider)
        made = await client.create_authorization_url(public_url + CALLBACK_PATH)
    return made["url"], Trip(made["state"], made["nonce"], made["code_verifier"])


async def identify(provider: Provider, public_url: str, trip: Trip, code: str) -> ProviderIdentity:
    with _reported():
        client, token = await _redeem(provider, public_url, trip, code)
        issuer = client.server_metadata["issuer"]
        issuers = list(GOOGLE_ISSUERS) if issuer in GOOGLE_ISSUERS else [issuer]
        claims = token["userinfo"] = await client.parse_id_token(
            token, trip.nonce, claims_options={"iss": {"essential": True, "values": issuers}}
        )
        if claims is None:
            raise ValueError("the provider sent no ID token")
        identity = identity_from(provider.issuer, claims)
        if (
            identity.doubt
            and "email_verified" not in claims
            and "userinfo_endpoint" in client.server_metadata
        ):
            # The flag counts only for the address that comes with it.
            told = {**claims, "email": None, **await client.userinfo(token=token)}
            if told["sub"] == claims["sub"] and told["email"]:
                return identity_from(provider.issuer, told)
        return identity


def check(settings: Settings) -> None:
    """Fail at start-up, instead of at the first sign-in, if the extra is missing."""
    if settings.provider:
        _authlib()


async def _redeem(provider: Provider, public_url: str, trip: Trip, code: str) -> tuple[Any, Any]:
    """A provider may offer both ways to send the secret, hold each client to one, and not say which."""
    *first, last = await _clients_for(provider)
    asked = {"redirect_uri": public_url + CALLBACK_PATH, "code": code, "code_verifier": trip.code_verifier}
    for client in first:
        try:
            return client, await client.fetch_access_token(**asked)
        except _authlib().OAuthError as error:
            if error.error not in _WRONG_CLIENT:
                raise
    token = await last.fetch_access_token(**asked)
    _clients[provider] = [last, *first]
    return last, token


async def _clients_for(provider: Provider) -> list[Any]:
    if provider not in _clients:
        found = await _discover(provider)
        offered = [one for one in _SECRET_METHODS if one in found.token_endpoint_auth_methods_supported]
        methods = (offered or _SECRET_METHODS) if provider.client_secret else ["none"]
        _clients[provider] = [_client(provider, found.issuer, method) for method in methods]
    return _clients[provider]


async def _discover(provider: Provider) -> _Discovery:
    """The issuer may differ from the setting: Entra ID takes a tenant's domain, and answers with its id."""
    async with httpx2.AsyncClient(timeout=_TIMEOUT_SECONDS) as http:
        answer = await http.get(provider.issuer + DISCOVERY_PATH)
    try:
        found = msgspec.json.decode(answer.content, type=_Discovery)
    except msgspec.DecodeError:
        raise _failure(
            f"No sign-in provider answers at ASKONCE_OIDC_ISSUER (status {answer.status_code}). "
            "An admin must correct it."
        ) from None
    if "{tenantid}" in found.issuer:
        raise _failure(
            "ASKONCE_OIDC_ISSUER stands for every Entra ID tenant. An admin must put your tenant's id in "
            "place of `common` or `organizations`."
        )
    return found


def _client(provider: Provider, issuer: str, method: str) -> Any:
    return (
        _authlib()
        .OAuth()
        .register(
            "provider",
            issuer=issuer,
            client_id=provider.client_id,
            client_secret=provider.client_secret,
            server_metadata_url=provider.issuer + DISCOVERY_PATH,
            client_kwargs={
                "scope": "openid email profile",
                "code_challenge_method": "S256",
                "token_endpoint_auth_method": method,
                "timeout": _TIMEOUT_SECONDS,
            },
        )
    )


def _authlib() -> Any:
    with needs_extra("oidc", "Single sign-on"):
        return import_module("authlib.integrations.starlette_client")


def _failure(message: str) -> Refusal:
    return Refusal(Code.UNAVAILABLE, message)


@contextmanager
def _reported() -> Iterator[None]:
    """Whatever goes wrong with the provider's answer, nobody is signed in and the log says why."""
    try:
        yield
    except Exception as error:
        log.warning("Single sign-on failed: %s: %s", type(error).__name__, error)
        if isinstance(error, Refusal):
            raise
        if getattr(error, "error", None) in _WRONG_CLIENT:
            cause = "refused this server's client id or secret. An admin must check them, and their expiry."
        elif isinstance(error, httpx2.TransportError):
            cause = "cannot be reached from this server. Try again; the server's log has the cause."
        else:
            cause = "could not confirm who you are. Try again; the server's log has the cause."
        raise _failure(f"The sign-in provider {cause}") from None
