"""The ways in and out: signing in, an invite or reset link, and the setup link."""

from contextlib import suppress

from starlette.responses import Response

from askonce.protocol.errors import Code, Refusal
from askonce.protocol.fields import JsonObject
from askonce.server.core import passkeys as stored_passkeys
from askonce.server.core.callers import EVERYONE, PEOPLE, Person
from askonce.server.core.relying_party import RelyingParty
from askonce.server.features.accounts import ways_in
from askonce.server.features.accounts.operations import links, sessions
from askonce.server.features.accounts.operations.passkeys import Answered
from askonce.server.features.accounts.pages import passkeys
from askonce.server.features.accounts.rules.people import MIN_PASSWORD_LENGTH, check_password, clean_email
from askonce.server.http.pages.cookies import SESSION
from askonce.server.http.pages.forms import refused_on
from askonce.server.http.pages.problems import Problems
from askonce.server.http.pages.request import PageRequest
from askonce.server.http.pages.route import PageRoute

_BROWSER_COOKIE = "browser"
_BROWSER_SECONDS = 365 * 24 * 3600


async def sign_in_page(request: PageRequest) -> Response:
    if request.person and "again" not in request.query:
        return request.redirect(request.next_path)
    return await sign_in_form(request, request.next_path)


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
        request.refuse(refusal)
        return await sign_in_form(request, request.next_path)
    return await enter(request, session, request.next_path)


async def sign_in_by_passkey(request: PageRequest) -> Response:
    try:
        session = await sessions.sign_in_by_passkey(request.context, passkeys.answered(request))
    except Refusal as refusal:
        request.refuse(refusal)
        return await sign_in_form(request, request.next_path)
    return await enter(request, session, request.next_path)


async def sign_out(request: PageRequest) -> Response:
    await sessions.sign_out(request.context)
    request.end_session()
    return request.redirect("/sign-in", notice="You are signed out.")


async def invite_page(request: PageRequest, secret: str) -> Response:
    try:
        account = await links.read_invite(request.context, secret)
    except Refusal as refusal:
        return _ended_link(request, refusal)
    return _form(
        request,
        "accounts/invite.html",
        path=f"/invite/{secret}",
        person=account.person,
        is_new=account.is_new,
        has_passkeys=account.has_passkey,
        options=await _making_options(request, account.person),
    )


@refused_on(invite_page)
async def accept_invite(request: PageRequest, secret: str) -> Response:
    session = await links.accept_invite(request.visitor_context(), secret, way := _way_in(request))
    what = "password is set" if isinstance(way, str) else "passkey is added"
    return await enter(request, session, "/", f"Your {what}, and you are signed in.")


async def setup_page(request: PageRequest, secret: str) -> Response:
    try:
        await links.read_setup_link(request.context, secret)
    except Refusal as refusal:
        return _ended_link(request, refusal)
    return _form(request, "accounts/setup.html", options=await _making_options(request, None))


@refused_on(setup_page)
async def set_up(request: PageRequest, secret: str) -> Response:
    email, way = request.form.text("email"), _way_in(request)
    if "password" not in request.service.settings.sign_in:
        invite = await links.invite_first_admin(request.visitor_context(), secret, email)
        return request.redirect(f"/invite/{invite}")
    with Problems() as problems:
        with problems.noted():
            email = clean_email(email)
        with problems.noted():
            if isinstance(way, str):
                check_password(way, email)
    session = await links.set_up(request.visitor_context(), secret, email, way)
    return await enter(
        request, session, "/", "You are the first admin. Invite your team under Admin, People."
    )


def remember_browser(request: PageRequest, mark: str) -> None:
    request.cookies.set(_BROWSER_COOKIE, mark, seconds=_BROWSER_SECONDS)


async def enter(
    request: PageRequest, session: sessions.Session, path: str, notice: str | None = None
) -> Response:
    if request.person and request.cookies.get(SESSION) != session.secret:
        # Once its cookie is replaced, signing out could not end this session. A reset has ended it already.
        with suppress(Refusal):
            await sessions.sign_out(request.context)
    request.start_session(session.secret, seconds=session.seconds)
    remember_browser(request, session.browser_mark)
    return request.redirect(path, notice=notice)


async def sign_in_form(request: PageRequest, next_path: str) -> Response:
    settings = request.service.settings
    return _form(
        request,
        "accounts/sign_in.html",
        next_path=next_path,
        options=await passkeys.signing_options(request) if ways_in.offers_passkeys(settings) else None,
        passkey_trouble=await _passkey_trouble(request) if "passkey" in settings.sign_in else None,
    )


async def _passkey_trouble(request: PageRequest) -> str | None:
    """Why passkeys that people have will not work. A browser would only say that it has none."""
    party = RelyingParty.at(request.service.settings.public_url)
    hosts = await request.service.read(stored_passkeys.hosts)
    if former := ", ".join(sorted(hosts - {party.id})):
        return (
            f"This server's address has changed, so passkeys that were made at {former} do not work. "
            "Sign in another way and add a new one, or ask an admin for a link."
        )
    return party.obstacle if hosts else None


async def _making_options(request: PageRequest, person: Person | None) -> JsonObject | None:
    is_offered = ways_in.offers_passkeys(request.service.settings)
    return await passkeys.making_options(request, person) if is_offered else None


def _way_in(request: PageRequest) -> str | Answered:
    has_no_password = "password" not in request.form and "passkey" in request.form
    is_passkey = has_no_password or request.form.get("passkey")
    return passkeys.answered(request) if is_passkey else request.form.get("password")


def _ended_link(request: PageRequest, refusal: Refusal) -> Response:
    if refusal.code is not Code.NOT_FOUND:
        raise refusal
    request.refused = None  # Whatever else was wrong with the form no longer matters.
    return request.render("accounts/ended_link.html", status=404, reason=refusal.message)


def _form(request: PageRequest, template: str, **values: object) -> Response:
    provider = request.service.settings.provider
    values |= {"provider_name": provider and provider.name, "min_length": MIN_PASSWORD_LENGTH}
    has_passwords = "password" in request.service.settings.sign_in
    return request.render(template, status=200, has_passwords=has_passwords, **values)


PAGES = [
    PageRoute("GET", "/sign-in", sign_in_page, EVERYONE),
    PageRoute("POST", "/sign-in", sign_in, EVERYONE),
    PageRoute("GET", "/sign-in/passkey", sign_in_page, EVERYONE),  # A refusal leaves the browser here.
    PageRoute("POST", "/sign-in/passkey", sign_in_by_passkey, EVERYONE),
    PageRoute("POST", "/sign-out", sign_out, PEOPLE),
    PageRoute("GET", "/invite/{secret}", invite_page, EVERYONE),
    PageRoute("POST", "/invite/{secret}", accept_invite, EVERYONE),
    PageRoute("GET", "/setup/{secret}", setup_page, EVERYONE),
    PageRoute("POST", "/setup/{secret}", set_up, EVERYONE),
]
