"""The ways in and out: a password, an invite or reset link, the setup link, and single sign-on."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import suppress
from hmac import compare_digest

import msgspec
from starlette.responses import RedirectResponse, Response

from askonce.protocol.errors import Code, Refusal
from askonce.server.core.callers import EVERYONE, PEOPLE
from askonce.server.core.settings import Provider
from askonce.server.features.accounts import oidc
from askonce.server.features.accounts.operations import sessions
from askonce.server.features.accounts.rules.people import MIN_PASSWORD_LENGTH
from askonce.server.http.pages.forms import in_words
from askonce.server.http.pages.request import PageRequest
from askonce.server.http.pages.route import PageRoute

_BROWSER_COOKIE = "browser"
_BROWSER_SECONDS = 365 * 24 * 3600
_TRIP_COOKIE = "oidc"
_TRIP_SECONDS = 15 * 60


async def sign_in_page(request: PageRequest) -> Response:
    return (
        request.redirect(request.next_path) if request.person else _sign_in_form(request, request.next_path)
    )


async def sign_in(request: PageRequest) -> Response:
    client = request.http.client
    try:
        session = await sessions.sign_in(
            request.context,
            request.form.text("email"),
            request.form.get("password"),
            address=client.host if client else "",
            browser_mark=request.cookies.get(_BROWSER_COOKIE),
        )
    except Refusal as refusal:
        return _sign_in_form(request, request.next_path, refusal)
    return await _enter(request, session, request.next_path)


async def sign_out(request: PageRequest) -> Response:
    await sessions.sign_out(request.context)
    request.end_session()
    return request.redirect("/sign-in", notice="You are signed out.")


async def invite_page(request: PageRequest, secret: str) -> Response:
    return await _invite_form(request, secret)


async def accept_invite(request: PageRequest, secret: str) -> Response:
    try:
        session = await sessions.accept_invite(request.context, secret, request.form.get("password"))
    except Refusal as refusal:
        return await _invite_form(request, secret, refusal)
    return await _enter(request, session, "/", "Your password is set, and you are signed in.")


async def setup_page(request: PageRequest, secret: str) -> Response:
    return await _setup_form(request, secret)


async def set_up(request: PageRequest, secret: str) -> Response:
    form = request.form
    try:
        session = await sessions.set_up(request.context, secret, form.text("email"), form.get("password"))
    except Refusal as refusal:
        return await _setup_form(request, secret, refusal)
    return await _enter(
        request, session, "/", "You are the first admin. Invite your team under Admin, People."
    )


async def go_to_provider(request: PageRequest) -> Response:
    try:
        url, trip = await oidc.depart(_provider(request), request.service.settings.public_url)
    except Refusal as refusal:
        return _sign_in_form(request, request.next_path, refusal)
    carried = urlsafe_b64encode(msgspec.json.encode((trip, request.next_path))).decode()
    request.cookies.set(_TRIP_COOKIE, _signed(request, carried), seconds=_TRIP_SECONDS)
    return RedirectResponse(url, 303)


async def back_from_provider(request: PageRequest) -> Response:
    next_path = "/"
    try:
        provider = _provider(request)
        trip, next_path = _take_trip(request)
        if not (code := request.query.get("code")):
            raise Refusal(Code.FORBIDDEN, "The sign-in provider did not let you in, or you cancelled.")
        identity = await oidc.identify(provider, request.service.settings.public_url, trip, code)
        session = await sessions.sign_in_by_provider(request.context, provider, identity)
    except Refusal as refusal:
        if request.person:
            raise
        return _sign_in_form(request, next_path, refusal)
    return await _enter(request, session, next_path)


def remember_browser(request: PageRequest, mark: str) -> None:
    request.cookies.set(_BROWSER_COOKIE, mark, seconds=_BROWSER_SECONDS)


async def _enter(
    request: PageRequest, session: sessions.Session, path: str, notice: str | None = None
) -> Response:
    if request.person:
        # Once its cookie is replaced, signing out could not end this session. A reset has ended it already.
        with suppress(Refusal):
            await sessions.sign_out(request.context)
    request.start_session(session.secret, seconds=session.seconds)
    remember_browser(request, session.browser_mark)
    return request.redirect(path, notice=notice)


def _sign_in_form(request: PageRequest, next_path: str, refusal: Refusal | None = None) -> Response:
    return _form(request, "accounts/sign_in.html", refusal, next_path=next_path)


async def _invite_form(request: PageRequest, secret: str, refusal: Refusal | None = None) -> Response:
    account = await sessions.read_invite(request.context, secret)
    return _form(request, "accounts/invite.html", refusal, person=account.person, is_new=account.is_new)


async def _setup_form(request: PageRequest, secret: str, refusal: Refusal | None = None) -> Response:
    await sessions.read_setup_link(request.context, secret)
    return _form(request, "accounts/setup.html", refusal)


def _form(request: PageRequest, template: str, refusal: Refusal | None, **values: object) -> Response:
    provider = request.service.settings.provider
    status, error = (refusal.code.status, in_words(refusal)) if refusal else (200, None)
    values |= {"provider_name": provider and provider.name, "min_length": MIN_PASSWORD_LENGTH}
    return request.render(template, status=status, error=error, **values)


def _provider(request: PageRequest) -> Provider:
    if provider := request.service.settings.provider:
        return provider
    raise Refusal(Code.NOT_FOUND, "Single sign-on is not set up on this server.")


def _take_trip(request: PageRequest) -> tuple[oidc.Trip, str]:
    cookie = request.cookies.get(_TRIP_COOKIE)
    carried = cookie.partition(".")[0]
    if compare_digest(cookie.encode(), _signed(request, carried).encode()):
        trip, next_path = msgspec.json.decode(urlsafe_b64decode(carried), type=tuple[oidc.Trip, str])
        if compare_digest(trip.state.encode(), request.query.get("state").encode()):
            request.cookies.clear(_TRIP_COOKIE)
            return trip, next_path
    raise Refusal(
        Code.FORBIDDEN, "This sign-in took too long, or began in another browser or tab. Try again."
    )


def _signed(request: PageRequest, text: str) -> str:
    return f"{text}.{request.service.vault.sign(_TRIP_COOKIE, text.encode())}"


PAGES = [
    PageRoute("GET", "/sign-in", sign_in_page, EVERYONE),
    PageRoute("POST", "/sign-in", sign_in, EVERYONE),
    PageRoute("GET", "/sign-in/oidc", go_to_provider, EVERYONE),
    PageRoute("GET", oidc.CALLBACK_PATH, back_from_provider, EVERYONE),
    PageRoute("POST", "/sign-out", sign_out, PEOPLE),
    PageRoute("GET", "/invite/{secret}", invite_page, EVERYONE),
    PageRoute("POST", "/invite/{secret}", accept_invite, EVERYONE),
    PageRoute("GET", "/setup/{secret}", setup_page, EVERYONE),
    PageRoute("POST", "/setup/{secret}", set_up, EVERYONE),
]
