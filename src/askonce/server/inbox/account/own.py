"""A person's own account: their password, sessions and tokens."""

from typing import Any

from starlette.responses import Response

from askonce.protocol.admin import AddToken, NewSecret
from askonce.protocol.decoding import convert
from askonce.server import oidc
from askonce.server.inbox.account.entry import remember_browser
from askonce.server.inbox.account.forms import refused_on
from askonce.server.inbox.page import PageRoute
from askonce.server.inbox.visit import Visit
from askonce.server.operations import people, sessions, tokens
from askonce.server.rules.accounts import MIN_PASSWORD_LENGTH
from askonce.server.rules.callers import PEOPLE


async def account_page(visit: Visit, **shown: Any) -> Response:
    provider = oidc.provider(visit.service.settings)
    return visit.render(
        "account/account.html",
        user=await people.get_own(visit.context),
        provider_name=provider and provider.name,
        min_length=MIN_PASSWORD_LENGTH,
        **shown,
    )


@refused_on(account_page)
async def change_password(visit: Visit) -> Response:
    current, new = visit.form.get("current_password"), visit.form.get("password")
    remember_browser(visit, (await sessions.change_password(visit.context, current, new)).read(str))
    return visit.redirect("/account", notice="Your password is changed, and other browsers are signed out.")


async def sign_out_elsewhere(visit: Visit) -> Response:
    await sessions.sign_out_elsewhere(visit.context)
    return visit.redirect("/account", notice="Every other browser is signed out.")


async def tokens_page(visit: Visit, new: NewSecret | None = None, **shown: Any) -> Response:
    held = (await tokens.list_own(visit.context)).data
    return visit.render("account/tokens.html", tokens=held, new=new, **shown)


@refused_on(tokens_page)
async def add_token(visit: Visit) -> Response:
    fields = {"label": visit.form.text("label"), "expires_in": visit.form.text("expires_in") or None}
    added = await tokens.add_own(visit.context, convert(fields, AddToken, strict=False))
    return await tokens_page(visit, added.read(NewSecret))


async def revoke_token(visit: Visit) -> Response:
    await tokens.revoke_own(visit.context, visit.form.text("token_id"))
    return visit.redirect("/account/tokens", notice="The token is revoked.")


PAGES = [
    PageRoute("GET", "/account", account_page, PEOPLE),
    PageRoute("POST", "/account", change_password, PEOPLE),
    PageRoute("POST", "/account/sign-out-elsewhere", sign_out_elsewhere, PEOPLE),
    PageRoute("GET", "/account/tokens", tokens_page, PEOPLE),
    PageRoute("POST", "/account/tokens", add_token, PEOPLE),
    PageRoute("POST", "/account/tokens/revoke", revoke_token, PEOPLE),
]
