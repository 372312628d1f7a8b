"""The ways in and out with a password: signing in, an invite or reset link, and the setup link."""

from contextlib import suppress

from starlette.responses import Response

from askonce.protocol.errors import Code, Refusal
from askonce.server.core.callers import EVERYONE, PEOPLE
from askonce.server.features.accounts.operations import sessions
from askonce.server.features.accounts.rules.people import MIN_PASSWORD_LENGTH, check_password, clean_email
from askonce.server.http.pages.cookies import SESSION
from askonce.server.http.pages.forms import refused_on
from askonce.server.http.pages.problems import Problems
from askonce.server.http.pages.request import PageRequest
from askonce.server.http.pages.route import PageRoute

_BROWSER_COOKIE = "browser"
_BROWSER_SECONDS = 365 * 24 * 3600


async def sign_in_page(request: PageRequest) -> Response:
    return request.redirect(request.next_path) if request.person else sign_in_form(request, request.next_path)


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
        return sign_in_form(request, request.next_path)
    return await enter(request, session, request.next_path)


async def sign_out(request: PageRequest) -> Response:
    await sessions.sign_out(request.context)
    request.end_session()
    return request.redirect("/sign-in", notice="You are signed out.")


async def invite_page(request: PageRequest, secret: str) -> Response:
    try:
        account = await sessions.read_invite(request.context, secret)
    except Refusal as refusal:
        return _ended_link(request, refusal)
    return _form(
        request,
        "accounts/invite.html",
        path=f"/invite/{secret}",
        person=account.person,
        is_new=account.is_new,
    )


@refused_on(invite_page)
async def accept_invite(request: PageRequest, secret: str) -> Response:
    session = await sessions.accept_invite(request.visitor_context(), secret, request.form.get("password"))
    return await enter(request, session, "/", "Your password is set, and you are signed in.")


async def setup_page(request: PageRequest, secret: str) -> Response:
    try:
        await sessions.read_setup_link(request.context, secret)
    except Refusal as refusal:
        return _ended_link(request, refusal)
    return _form(request, "accounts/setup.html")


@refused_on(setup_page)
async def set_up(request: PageRequest, secret: str) -> Response:
    email, password = request.form.text("email"), request.form.get("password")
    with Problems() as problems:
        with problems.noted():
            email = clean_email(email)
        with problems.noted():
            check_password(password, email)
    session = await sessions.set_up(request.visitor_context(), secret, email, password)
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


def sign_in_form(request: PageRequest, next_path: str) -> Response:
    return _form(request, "accounts/sign_in.html", next_path=next_path)


def _ended_link(request: PageRequest, refusal: Refusal) -> Response:
    if refusal.code is not Code.NOT_FOUND:
        raise refusal
    request.refused = None  # Whatever else was wrong with the form no longer matters.
    return request.render("accounts/ended_link.html", status=404, reason=refusal.message)


def _form(request: PageRequest, template: str, **values: object) -> Response:
    provider = request.service.settings.provider
    values |= {"provider_name": provider and provider.name, "min_length": MIN_PASSWORD_LENGTH}
    return request.render(template, status=200, **values)


PAGES = [
    PageRoute("GET", "/sign-in", sign_in_page, EVERYONE),
    PageRoute("POST", "/sign-in", sign_in, EVERYONE),
    PageRoute("POST", "/sign-out", sign_out, PEOPLE),
    PageRoute("GET", "/invite/{secret}", invite_page, EVERYONE),
    PageRoute("POST", "/invite/{secret}", accept_invite, EVERYONE),
    PageRoute("GET", "/setup/{secret}", setup_page, EVERYONE),
    PageRoute("POST", "/setup/{secret}", set_up, EVERYONE),
]
