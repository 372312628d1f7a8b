"""A person's own account: their names, password, sessions and tokens."""

from starlette.responses import Response

from askonce.protocol.admin import NewSecret
from askonce.protocol.errors import invalid
from askonce.protocol.people import AddOtherNames, AddToken
from askonce.server.core import notices
from askonce.server.core.callers import PEOPLE
from askonce.server.features.accounts import ways_in
from askonce.server.features.accounts.operations import people, sessions, tokens
from askonce.server.features.accounts.pages import passkeys
from askonce.server.features.accounts.pages.entry import remember_browser
from askonce.server.features.accounts.rules.people import MIN_PASSWORD_LENGTH, split_names
from askonce.server.http.pages import forms
from askonce.server.http.pages.forms import Secret, refused_on
from askonce.server.http.pages.request import PageRequest
from askonce.server.http.pages.route import PageRoute, Tab


async def account_page(request: PageRequest) -> Response:
    provider = request.service.settings.provider
    told, is_fresh = await request.context.read(
        lambda db, caller: (notices.latest(db, caller.person.id), ways_in.fresh(db, caller))
    )
    request.see(told)
    return request.render(
        "accounts/account.html",
        user=await people.get_own(request.context),
        provider_name=provider and provider.name,
        notices=told,
        is_fresh=is_fresh,
        has_passwords="password" in request.service.settings.sign_in,
        min_length=MIN_PASSWORD_LENGTH,
    )


@refused_on(account_page)
async def change_password(request: PageRequest) -> Response:
    current, new = request.form.get("current_password"), request.form.get("password")
    remember_browser(request, (await sessions.change_password(request.context, current, new)).read(str))
    return request.redirect("/account", notice="Your password is changed, and other browsers are signed out.")


@refused_on(account_page)
async def add_names(request: PageRequest) -> Response:
    if not (names := split_names(request.form.text("other_names"))):
        raise invalid("other_names", "is required.")
    await people.add_own_names(request.context, forms.parse(request, AddOtherNames, {"other_names": names}))
    return request.redirect("/account", notice="Added.")


async def sign_out_elsewhere(request: PageRequest) -> Response:
    await sessions.sign_out_elsewhere(request.context)
    return request.redirect("/account", notice="Every other browser is signed out.")


async def tokens_page(request: PageRequest, new: Secret | None = None) -> Response:
    held = (await tokens.list_own(request.context)).data
    return request.render("accounts/tokens.html", tokens=held, new=new)


@refused_on(tokens_page)
async def add_token(request: PageRequest) -> Response:
    added = await tokens.add_own(request.context, forms.parse(request, AddToken))
    return await tokens_page(request, await forms.secret(request, added.read(NewSecret).secret))


@refused_on(tokens_page)
async def revoke_token(request: PageRequest) -> Response:
    await tokens.revoke_own(request.context, request.form.text("token_id"))
    return request.redirect("/account/tokens", notice="The token is revoked.")


PAGES = [
    PageRoute(
        "GET",
        "/account",
        account_page,
        PEOPLE,
        tabs=[Tab("main", 90, "Account"), Tab("account", 10, "Account")],
    ),
    PageRoute("POST", "/account", change_password, PEOPLE),
    PageRoute("POST", "/account/other-names", add_names, PEOPLE),
    PageRoute("POST", "/account/sign-out-elsewhere", sign_out_elsewhere, PEOPLE),
    PageRoute("GET", "/account/tokens", tokens_page, PEOPLE, tabs=[Tab("account", 30, "Tokens")]),
    PageRoute("POST", "/account/tokens", add_token, PEOPLE),
    PageRoute("POST", "/account/tokens/revoke", revoke_token, PEOPLE),
    *passkeys.PAGES,
]
