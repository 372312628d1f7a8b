"""The admin's page for the set-up, and the page on which a person links their account."""

import json

from starlette.responses import Response

from askonce.protocol.slack import ConnectSlack, SetSlackChannel
from askonce.server.core.callers import ADMINS, PEOPLE, REVIEWERS
from askonce.server.features.slack.operations import checking, links, setup
from askonce.server.features.slack.rules.setup import COMMAND, MANIFEST
from askonce.server.features.sources import operations as sources
from askonce.server.http.pages.forms import parse, refused_on
from askonce.server.http.pages.request import PageRequest
from askonce.server.http.pages.route import PageRoute, Tab

_ADMIN = "/admin/slack"


async def admin_page(request: PageRequest) -> Response:
    context = request.context
    found = await setup.get(context)
    return request.render(
        "slack/admin.html",
        setup=found,
        check=await checking.check(context) if found.workspace and "check" in request.query else None,
        sources=(await sources.list_all(context)).data if found.workspace else [],
        manifest=json.dumps(MANIFEST, indent=2),
    )


@refused_on(admin_page)
async def connect(request: PageRequest) -> Response:
    await setup.connect(request.context, parse(request, ConnectSlack))
    return request.redirect(_ADMIN, notice="Slack accepts both tokens.")


@refused_on(admin_page)
async def disconnect(request: PageRequest) -> Response:
    await setup.disconnect(request.context)
    return request.redirect(_ADMIN, notice="Disconnected. You can now delete the app in Slack.")


@refused_on(admin_page)
async def set_channel(request: PageRequest) -> Response:
    source_id = request.form.text("source_id")
    if "remove" in request.form:
        await setup.remove_channel(request.context, source_id)
        return request.redirect(_ADMIN, notice="That Source no longer posts.")
    await setup.set_channel(request.context, source_id, parse(request, SetSlackChannel))
    return request.redirect(_ADMIN, notice="Saved. Its open questions are being posted.")


@refused_on(admin_page)
async def unlink(request: PageRequest) -> Response:
    await links.unlink(request.context, request.form.text("user_id"))
    return request.redirect(_ADMIN, notice="Unlinked.")


async def own_page(request: PageRequest, code: str | None = None) -> Response:
    workspace, link = await links.get_own(request.context)
    return request.render(
        "slack/account.html",
        workspace=workspace,
        link=link,
        command=code and f"{COMMAND} link {code}",
        minutes=links.CODE_MINUTES,
    )


@refused_on(own_page)
async def link_or_unlink(request: PageRequest) -> Response:
    if "unlink" in request.form:
        await links.unlink_own(request.context)
        return request.redirect(links.PAGE, notice="Unlinked.")
    return await own_page(request, (await links.make_code(request.context)).read(str))


PAGES = [
    PageRoute("GET", _ADMIN, admin_page, ADMINS, tabs=[Tab("admin", 35, "Slack")]),
    PageRoute("POST", _ADMIN, connect, ADMINS),
    PageRoute("POST", f"{_ADMIN}/disconnect", disconnect, ADMINS),
    PageRoute("POST", f"{_ADMIN}/channels", set_channel, ADMINS),
    PageRoute("POST", f"{_ADMIN}/unlink", unlink, ADMINS),
    PageRoute("GET", links.PAGE, own_page, PEOPLE, tabs=[Tab("account", 22, "Slack")]),
    PageRoute("POST", links.PAGE, link_or_unlink, REVIEWERS),
]
