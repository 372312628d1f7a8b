"""The ways in and out: a password, an invite or reset link, the setup link, and single sign-on."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import suppress
from hmac import compare_digest

import msgspec
from starlette.responses import RedirectResponse, Response

from askonce.protocol.errors import Code, Refusal
from askonce.server import oidc
from askonce.server.inbox.account.forms import in_words
from askonce.server.inbox.page import PageRoute
from askonce.server.inbox.visit import Visit
from askonce.server.operations import sessions
from askonce.server.rules.accounts import MIN_PASSWORD_LENGTH
from askonce.server.rules.callers import EVERYONE, PEOPLE

_BROWSER_COOKIE = "browser"
_BROWSER_SECONDS = 365 * 24 * 3600
_TRIP_COOKIE = "oidc"
_TRIP_SECONDS = 15 * 60


async def sign_in_page(visit: Visit) -> Response:
    return visit.redirect(visit.next_path) if visit.person else _sign_in_form(visit, visit.next_path)


async def sign_in(visit: Visit) -> Response:
    client = visit.request.client
    try:
        session = await sessions.sign_in(
            visit.context,
            visit.form.text("email"),
            visit.form.get("password"),
            address=client.host if client else "",
            browser_mark=visit.cookies.get(_BROWSER_COOKIE),
        )
    except Refusal as refusal:
        return _sign_in_form(visit, visit.next_path, refusal)
    return await _enter(visit, session, visit.next_path)


async def sign_out(visit: Visit) -> Response:
    await sessions.sign_out(visit.context)
    visit.end_session()
    return visit.redirect("/sign-in", notice="You are signed out.")


async def invite_page(visit: Visit, secret: str) -> Response:
    return await _invite_form(visit, secret)


async def accept_invite(visit: Visit, secret: str) -> Response:
    try:
        session = await sessions.accept_invite(visit.context, secret, visit.form.get("password"))
    except Refusal as refusal:
        return await _invite_form(visit, secret, refusal)
    return await _enter(visit, session, "/", "Your password is set, and you are signed in.")


async def setup_page(visit: Visit, secret: str) -> Response:
    return await _setup_form(visit, secret)


async def set_up(visit: Visit, secret: str) -> Response:
    form = visit.form
    try:
        session = await sessions.set_up(visit.context, secret, form.text("email"), form.get("password"))
    except Refusal as refusal:
        return await _setup_form(visit, secret, refusal)
    return await _enter(visit, session, "/", "You are the first admin. Invite your team under Admin, People.")


async def go_to_provider(visit: Visit) -> Response:
    try:
        url, trip = await _provider(visit).depart()
    except Refusal as refusal:
        return _sign_in_form(visit, visit.next_path, refusal)
    carried = urlsafe_b64encode(msgspec.json.encode((trip, visit.next_path))).decode()
    visit.cookies.set(_TRIP_COOKIE, _signed(visit, carried), seconds=_TRIP_SECONDS)
    return RedirectResponse(url, 303)


async def back_from_provider(visit: Visit) -> Response:
    next_path = "/"
    try:
        provider = _provider(visit)
        trip, next_path = _take_trip(visit)
        if not (code := visit.query.get("code")):
            raise Refusal(Code.FORBIDDEN, "The sign-in provider did not let you in, or you cancelled.")
        claims = await provider.identify(trip, code)
        session = await sessions.sign_in_by_provider(visit.context, provider, claims)
    except Refusal as refusal:
        if visit.person:
            raise
        return _sign_in_form(visit, next_path, refusal)
    return await _enter(visit, session, next_path)


def remember_browser(visit: Visit, mark: str) -> None:
    visit.cookies.set(_BROWSER_COOKIE, mark, seconds=_BROWSER_SECONDS)


async def _enter(visit: Visit, session: sessions.Session, path: str, notice: str | None = None) -> Response:
    if visit.person:
        # Once its cookie is replaced, signing out could not end this session. A reset has ended it already.
        with suppress(Refusal):
            await sessions.sign_out(visit.context)
    visit.start_session(session.secret, seconds=session.seconds)
    remember_browser(visit, session.browser_mark)
    return visit.redirect(path, notice=notice)


def _sign_in_form(visit: Visit, next_path: str, refusal: Refusal | None = None) -> Response:
    return _form(visit, "account/sign_in.html", refusal, next_path=next_path)


async def _invite_form(visit: Visit, secret: str, refusal: Refusal | None = None) -> Response:
    account = await sessions.read_invite(visit.context, secret)
    return _form(visit, "account/invite.html", refusal, person=account.person, is_new=account.is_new)


async def _setup_form(visit: Visit, secret: str, refusal: Refusal | None = None) -> Response:
    await sessions.read_setup_link(visit.context, secret)
    return _form(visit, "account/setup.html", refusal)


def _form(visit: Visit, template: str, refusal: Refusal | None, **values: object) -> Response:
    provider = oidc.provider(visit.service.settings)
    status, error = (refusal.code.status, in_words(refusal)) if refusal else (200, None)
    values |= {"provider_name": provider and provider.name, "min_length": MIN_PASSWORD_LENGTH}
    return visit.render(template, status=status, error=error, **values)


def _provider(visit: Visit) -> oidc.Provider:
    if provider := oidc.provider(visit.service.settings):
        return provider
    raise Refusal(Code.NOT_FOUND, "Single sign-on is not set up on this server.")


def _take_trip(visit: Visit) -> tuple[oidc.Trip, str]:
    cookie = visit.cookies.get(_TRIP_COOKIE)
    carried = cookie.partition(".")[0]
    if compare_digest(cookie.encode(), _signed(visit, carried).encode()):
        trip, next_path = msgspec.json.decode(urlsafe_b64decode(carried), type=tuple[oidc.Trip, str])
        if compare_digest(trip.state.encode(), visit.query.get("state").encode()):
            visit.cookies.clear(_TRIP_COOKIE)
            return trip, next_path
    raise Refusal(
        Code.FORBIDDEN, "This sign-in took too long, or began in another browser or tab. Try again."
    )


def _signed(visit: Visit, text: str) -> str:
    return f"{text}.{visit.service.vault.sign(_TRIP_COOKIE, text.encode())}"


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
