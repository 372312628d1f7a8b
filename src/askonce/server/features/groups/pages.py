"""The admin pages for groups."""

from starlette.responses import Response

from askonce.protocol.groups import AddGroup, ChangeGroup, Group, LeavingQuery
from askonce.server.core.callers import ADMINS
from askonce.server.features.accounts.operations import people
from askonce.server.features.groups import operations
from askonce.server.http.pages.forms import ask_first, is_confirmed, parse, refused_on
from askonce.server.http.pages.request import PageRequest
from askonce.server.http.pages.route import PageRoute, Tab

_LIST = "/admin/groups"
_ONE = "/admin/groups/{name}"
_MEMBERS_VOTES_END = (
    "Votes that were given only as a member stop counting, and so do such approvals that are not yet used."
)


async def groups_page(request: PageRequest) -> Response:
    return request.render("groups/groups.html", groups=(await operations.list_all(request.context)).data)


@refused_on(groups_page)
async def add(request: PageRequest) -> Response:
    body = parse(request, AddGroup, {"name": request.form.text("name")})
    return request.redirect(f"{_LIST}/{(await operations.add(request.context, body)).read(Group).name}")


async def group_page(request: PageRequest, name: str) -> Response:
    group, everyone = await operations.get(request.context, name), await people.list_all(request.context)
    return request.render(
        "groups/group.html",
        group=group,
        path=f"{_LIST}/{group.name}",
        provider=request.service.settings.provider,
        values_seen=await operations.values_seen(request.context),
        members=[one for one in everyone.data if group.name in one.groups],
        others=[one for one in everyone.data if group.name not in one.groups and one.is_active],
    )


@refused_on(group_page)
async def change(request: PageRequest, name: str) -> Response:
    body = parse(request, ChangeGroup, {field: request.form.all(field) for field in ("add", "remove")})
    if body.remove:
        query = LeavingQuery(",".join(body.remove))
        warnings = (await operations.foresee_departure(request.context, name, query)).warnings
        if asking := ask_first(request, "Remove this member?", [*warnings, _MEMBERS_VOTES_END], "Remove"):
            return asking
    return await _save(request, name, body)


@refused_on(group_page)
async def follow(request: PageRequest, name: str) -> Response:
    """With no value, it stops following."""
    body = parse(request, ChangeGroup, {"follows": request.form.text("follows") or None})
    if body.follows and (await operations.get(request.context, name)).members:
        query = LeavingQuery(follows=body.follows)
        warnings = (await operations.foresee_departure(request.context, name, query)).warnings
        heading = "Replace its members with those that the provider names?"
        if asking := ask_first(request, heading, [*warnings, _MEMBERS_VOTES_END], "Replace them"):
            return asking
    return await _save(request, name, body)


@refused_on(lambda request, name: groups_page(request))
async def remove(request: PageRequest, name: str) -> Response:
    if not is_confirmed(request):
        warnings = (await operations.foresee_departure(request.context, name, LeavingQuery())).warnings
        if asking := ask_first(
            request, "Remove this group?", [*warnings, _MEMBERS_VOTES_END], "Remove the group"
        ):
            return asking
    await operations.remove(request.context, name)
    return request.redirect(_LIST, notice="The group is removed.")


async def _save(request: PageRequest, name: str, body: ChangeGroup) -> Response:
    group = (await operations.change(request.context, name, body)).read(Group)
    return request.redirect(f"{_LIST}/{group.name}", notice="Saved. It holds for open Actions too.")


PAGES = [
    PageRoute("GET", _LIST, groups_page, ADMINS, tabs=[Tab("admin", 22, "Groups")]),
    PageRoute("POST", _LIST, add, ADMINS),
    PageRoute("GET", _ONE, group_page, ADMINS),
    PageRoute("POST", _ONE, change, ADMINS),
    PageRoute("POST", f"{_ONE}/follow", follow, ADMINS),
    PageRoute("POST", f"{_ONE}/remove", remove, ADMINS),
]
