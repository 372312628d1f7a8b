"""Asking an OpenID Connect provider who someone is (code flow, PKCE, state and nonce), and asking again."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

import httpx2
import msgspec
from msgspec import Struct
from msgspec.structs import replace

from askonce.extras import needs_extra
from askonce.protocol.errors import Code, Refusal
from askonce.server.core.settings import DISCOVERY_PATH, Provider, Settings
from askonce.server.features.accounts.rules.claims import is_withheld, values_of
from askonce.server.features.accounts.rules.single_sign_on import (
    GOOGLE_ISSUERS,
    ProviderIdentity,
    identity_from,
    is_fresh,
)

CALLBACK_PATH = "/sign-in/oidc/callback"
_TIMEOUT_SECONDS = 10
_SECRET_METHODS = ("client_secret_basic", "client_secret_post")
_WRONG_CLIENT = ("invalid_client", "unauthorized_client")
_PERSON_REFUSED = ("invalid_grant", "access_denied", "interaction_required")
_SCOPES = ("openid", "email", "profile")
_OFFLINE = "offline_access"
# Only with a `max_age` must a provider say when the person proved themselves. This one turns nobody away.
_ANY_AGE = str(3650 * 24 * 3600)
#: How providers turn down `offline_access`. Keycloak says the second, to a person who lacks that role.
OFFLINE_REFUSED = ("invalid_scope", "not_allowed")

log = logging.getLogger(__name__)
#: Authlib's clients, which remember a provider's endpoints and keys: one for each way to send the secret.
_clients: dict[Provider, list[Any]] = {}


class Trip(Struct, frozen=True):
    """What a browser carries to the provider and back, to prove that it began this sign-in."""

    state: str
    nonce: str
    code_verifier: str
    #: Whether it asks for a refresh token that outlasts the person's session at the provider.
    is_offline: bool = False


class Answer(Struct, frozen=True):
    """What a provider says when it is asked again."""

    #: The one to use next time. `None` if the provider refuses.
    refresh_token: str | None
    is_confirmed: bool = False
    claim_values: tuple[str, ...] | None = None


class OfflineRefusedError(Exception):
    """The provider gives this client or person no refresh token. A trip that asks for none may work."""


class _Discovery(Struct):
    issuer: str
    token_endpoint_auth_methods_supported: list[str] = []


async def depart(provider: Provider, public_url: str, *, fresh: bool, offline: bool) -> tuple[str, Trip]:
    """Where to send the browser.

    It never sends `prompt=consent`, which shuts people out of an Entra ID tenant where only admins consent.
    """
    with _reported():
        client, *_ = await _clients_for(provider)
        metadata = await client.load_server_metadata()
        offered = [_OFFLINE] if _OFFLINE in metadata.get("scopes_supported", ()) else []
        wanted = dict.fromkeys([*_SCOPES, *(provider.scopes or offered)])
        scopes = [scope for scope in wanted if offline or scope != _OFFLINE]
        asked = {"prompt": "login", "max_age": "60"} if fresh else {"max_age": _ANY_AGE}
        if is_google := metadata["issuer"] in GOOGLE_ISSUERS:
            asked = {"access_type": "offline"} | ({"prompt": "select_account"} if fresh else {})
        made = await client.create_authorization_url(
            public_url + CALLBACK_PATH, scope=" ".join(scopes), **asked
        )
    is_offline = offline and (is_google or _OFFLINE in scopes)
    return made["url"], Trip(made["state"], made["nonce"], made["code_verifier"], is_offline)


async def identify(provider: Provider, public_url: str, trip: Trip, code: str) -> ProviderIdentity:
    with _reported():
        asked = {
            "redirect_uri": public_url + CALLBACK_PATH,
            "code": code,
            "code_verifier": trip.code_verifier,
        }
        try:
            client, token = await _redeem(provider, asked)
        except _authlib().OAuthError as error:
            if trip.is_offline and error.error in OFFLINE_REFUSED:
                raise OfflineRefusedError from error
            raise
        if (claims := await _id_claims(client, token, trip.nonce)) is None:
            raise ValueError("the provider sent no ID token")
        identity, told = identity_from(provider.issuer, claims), None
        if identity.doubt and "email_verified" not in claims:
            told = await _userinfo(client, token, claims["sub"])
            if told.get("email"):  # The flag counts only for the address that comes with it.
                identity = identity_from(provider.issuer, {**claims, **told})
        return replace(
            identity,
            claim_values=await _claim_values(provider, client, token, claims, told),
            # Any other ends with the session at the provider, which says nothing about the person.
            refresh_token=token.get("refresh_token") if trip.is_offline else None,
            is_fresh=is_fresh(claims),
        )


async def ask_again(provider: Provider, subject: str, refresh_token: str) -> Answer | None:
    """`None` if no answer came, or one about this server and not the person. The log then says why."""
    answer = None
    with suppress(Refusal), _reported():
        try:
            client, token = await _redeem(
                provider, {"grant_type": "refresh_token", "refresh_token": refresh_token}
            )
        except _authlib().OAuthError as error:
            if error.error in _PERSON_REFUSED:
                return Answer(None)
            raise
        # The old one may be spent, so the new one is kept whatever goes wrong from here on.
        answer = Answer(token.get("refresh_token") or refresh_token)
        if not token.get("access_token"):
            raise ValueError("the provider sent no access token")
        claims = await _id_claims(client, token, None) or {"sub": subject}
        if str(claims["sub"]) != subject:
            raise ValueError("the provider named another person")
        return Answer(answer.refresh_token, True, await _claim_values(provider, client, token, claims))
    return answer


def check(settings: Settings) -> None:
    """Fail at start-up, instead of at the first sign-in, if the extra is missing."""
    if settings.provider:
        _authlib()


async def _id_claims(client: Any, token: Any, nonce: str | None) -> Any:
    if "id_token" not in token:
        return None
    issuer = client.server_metadata["issuer"]
    issuers = list(GOOGLE_ISSUERS) if issuer in GOOGLE_ISSUERS else [issuer]
    options = {"iss": {"essential": True, "values": issuers}}
    return await client.parse_id_token(token, nonce, claims_options=options)


async def _userinfo(client: Any, token: Any, subject: str) -> dict[str, Any]:
    if "userinfo_endpoint" not in client.server_metadata:
        return {}
    # Without the refresh token, which Authlib would spend unseen if the access token is short-lived.
    bearer = {"access_token": token["access_token"], "token_type": "Bearer", "userinfo": {"sub": subject}}
    told = await client.userinfo(token=bearer)
    if told["sub"] != subject:
        raise ValueError("userinfo names another person")
    return dict(told)


async def _claim_values(
    provider: Provider, client: Any, token: Any, claims: Any, told: dict[str, Any] | None = None
) -> tuple[str, ...] | None:
    """From the ID token or else, as with Okta, from userinfo. Keycloak omits the claim if it is empty."""
    name = provider.groups_claim
    if (values := values_of(claims, name)) is not None:
        return values
    if is_withheld(claims, name):
        log.warning(
            "The sign-in provider left out the groups of its subject %r, who has too many, so they are in no "
            "group that follows it. Have it send only the groups that are assigned to this application.",
            claims["sub"],
        )
        return ()
    with suppress(Refusal), _reported():
        return values_of(told or await _userinfo(client, token, claims["sub"]), name) or ()
    return None


async def _redeem(provider: Provider, asked: dict[str, str]) -> tuple[Any, Any]:
    """A provider may offer both ways to send the secret, hold each client to one, and not say which."""
    *first, last = await _clients_for(provider)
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
    except OfflineRefusedError:
        raise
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
