"""The way in through single sign-on: to the provider, and back."""

import logging
from base64 import urlsafe_b64decode, urlsafe_b64encode
from hmac import compare_digest

import msgspec
from msgspec import Struct
from starlette.responses import RedirectResponse, Response

from askonce.protocol.errors import Code, Refusal
from askonce.server.core.callers import EVERYONE
from askonce.server.core.settings import Provider
from askonce.server.features.accounts import oidc
from askonce.server.features.accounts.operations import single_sign_on
from askonce.server.features.accounts.pages.entry import enter, invite_page, sign_in_form
from askonce.server.http.pages.request import PageRequest
from askonce.server.http.pages.route import PageRoute

_COOKIE = "oidc"
_TRIP_SECONDS = 15 * 60
_NOT_FRESH = (
    "The sign-in provider did not show that you signed in just now. Sign out there and try again. If that "
    "does not help, an admin must have it put `auth_time` in the ID token."
)

log = logging.getLogger(__name__)


class _Carried(Struct, frozen=True):
    trip: oidc.Trip
    next_path: str
    #: The secret of the invite link from whose page the trip began.
    invite: str
    #: Whether the person must prove themselves again, even if they are still signed in at the provider.
    is_fresh: bool = False


async def depart(request: PageRequest, secret: str = "") -> Response:
    if (request.person or secret) and not request.is_from_here:
        # A session or a link is proof enough to connect an account, so no other site may set that off.
        return await invite_page(request, secret) if secret else request.redirect(request.next_path)
    return await _set_out(request, request.next_path, secret, fresh=bool(request.query.get("fresh")))


async def _set_out(
    request: PageRequest, next_path: str, invite: str, *, fresh: bool, offline: bool = True
) -> Response:
    public_url = request.service.settings.public_url
    try:
        url, trip = await oidc.depart(_provider(request), public_url, fresh=fresh, offline=offline)
    except Refusal as refusal:
        return await _turn_back(request, refusal, next_path, invite)
    carried = urlsafe_b64encode(msgspec.json.encode(_Carried(trip, next_path, invite, fresh))).decode()
    request.cookies.set(_COOKIE, _signed(request, carried), seconds=_TRIP_SECONDS)
    return RedirectResponse(url, 303)


async def come_back(request: PageRequest) -> Response:
    provider, public_url = _provider(request), request.service.settings.public_url
    if (carried := _take_carried(request)) is None:
        if request.person:  # Back, or a reload, after it worked.
            return request.redirect("/")
        late = "This sign-in took too long, or began in another browser or tab. Try again."
        return await _turn_back(request, Refusal(Code.FORBIDDEN, late), "/", "")
    try:
        identity = await oidc.identify(provider, public_url, carried.trip, _code(request, carried.trip))
        if carried.is_fresh and not identity.is_fresh:
            raise Refusal(Code.FORBIDDEN, _NOT_FRESH)
        session = await single_sign_on.sign_in(request.context, provider, identity, carried.invite)
    except oidc.OfflineRefusedError:
        log.warning("The sign-in provider refuses offline_access; signing in without it")
        return await _set_out(
            request, carried.next_path, carried.invite, fresh=carried.is_fresh, offline=False
        )
    except Refusal as refusal:
        return await _turn_back(request, refusal, carried.next_path, carried.invite)
    # A provider does not ask which account is meant, and this one need not have the person's address.
    connected = f"Connected to {provider.name} as {identity.email or identity.name or identity.subject}."
    return await enter(
        request, session, carried.next_path, connected if request.person or carried.invite else None
    )


async def _turn_back(request: PageRequest, refusal: Refusal, next_path: str, invite: str) -> Response:
    """Show the refusal on the page from which the person set out."""
    if request.person and not invite:
        raise Refusal(refusal.code, refusal.message, cause="provider")
    request.refuse(refusal)
    return await invite_page(request, invite) if invite else await sign_in_form(request, next_path)


def _code(request: PageRequest, trip: oidc.Trip) -> str:
    if code := request.query.get("code"):
        return code
    error, detail = request.query.text("error"), request.query.text("error_description")
    if trip.is_offline and error in oidc.OFFLINE_REFUSED:
        raise oidc.OfflineRefusedError
    if error in ("", "access_denied"):
        raise Refusal(Code.FORBIDDEN, "The sign-in provider did not let you in, or you cancelled.")
    raise Refusal(Code.FORBIDDEN, f"The sign-in provider refused, saying: {f'{error}. {detail}'[:400]}")


def _provider(request: PageRequest) -> Provider:
    if provider := request.service.settings.provider:
        return provider
    raise Refusal(Code.NOT_FOUND, "Single sign-on is not set up on this server.")


def _take_carried(request: PageRequest) -> _Carried | None:
    cookie = request.cookies.get(_COOKIE)
    text = cookie.partition(".")[0]
    if compare_digest(cookie.encode(), _signed(request, text).encode()):
        carried = msgspec.json.decode(urlsafe_b64decode(text), type=_Carried)
        if compare_digest(carried.trip.state.encode(), request.query.get("state").encode()):
            request.cookies.clear(_COOKIE)
            return carried
    return None


def _signed(request: PageRequest, text: str) -> str:
    return f"{text}.{request.service.vault.sign('trip', text.encode())}"


PAGES = [
    PageRoute("GET", "/sign-in/oidc", depart, EVERYONE),
    PageRoute("GET", "/invite/{secret}/oidc", depart, EVERYONE),
    PageRoute("GET", oidc.CALLBACK_PATH, come_back, EVERYONE),
]
