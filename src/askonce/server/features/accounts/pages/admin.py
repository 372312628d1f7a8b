"""The admin pages for people."""

from typing import Any

from starlette.responses import Response

from askonce.protocol.admin import AddUser, Link, NewUser, UpdateUser, User
from askonce.protocol.decoding import convert
from askonce.server.core.callers import ADMINS
from askonce.server.features.accounts.operations import people, tokens
from askonce.server.http.pages.forms import edited, refused_on
from askonce.server.http.pages.request import PageRequest
from askonce.server.http.pages.route import PageRoute, Tab

_LIST = "/admin/people"
_ONE = "/admin/people/{user_id}"


async def people_page(request: PageRequest, link: str | None = None, **shown: Any) -> Response:
    everyone = (await people.list_all(request.context)).data
    return request.render("accounts/people.html", people=everyone, link=link, **shown)


@refused_on(people_page)
async def invite(request: PageRequest) -> Response:
    body = convert(_given(request, AddUser), AddUser, strict=False)
    return await people_page(request, (await people.add(request.context, body)).read(NewUser).invite_url)


async def person_page(request: PageRequest, user_id: str, link: Link | None = None, **shown: Any) -> Response:
    user = await people.get(request.context, user_id)
    held = (await tokens.list_for(request.context, user.id)).data
    path = f"{_LIST}/{user.id}"
    return request.render("accounts/person.html", user=user, path=path, tokens=held, link=link, **shown)


@refused_on(person_page)
async def update_person(request: PageRequest, user_id: str) -> Response:
    body = convert(edited(request.form, _given(request, UpdateUser)), UpdateUser, strict=False)
    user = (await people.update(request.context, user_id, body)).read(User)
    has_stepped_down = user.id == request.context.caller.actor.id and not user.is_admin
    return request.redirect("/account" if has_stepped_down else f"{_LIST}/{user.id}", notice="Saved.")


@refused_on(person_page)
async def make_link(request: PageRequest, user_id: str) -> Response:
    return await person_page(request, user_id, (await people.make_link(request.context, user_id)).read(Link))


async def revoke_token(request: PageRequest, user_id: str) -> Response:
    await tokens.revoke_for(request.context, user_id, request.form.text("token_id"))
    return request.redirect(f"{_LIST}/{user_id}", notice="The token is revoked.")


def _given(request: PageRequest, kind: type[AddUser | UpdateUser]) -> dict[str, str]:
    return {name: request.form.text(name) for name in kind.__struct_fields__ if name in request.form}


PAGES = [
    PageRoute("GET", _LIST, people_page, ADMINS, tabs=[Tab("admin", 20, "People")]),
    PageRoute("POST", _LIST, invite, ADMINS),
    PageRoute("GET", _ONE, person_page, ADMINS),
    PageRoute("POST", _ONE, update_person, ADMINS),
    PageRoute("GET", f"{_ONE}/link", person_page, ADMINS),  # The form's answer leaves the browser here.
    PageRoute("POST", f"{_ONE}/link", make_link, ADMINS),
    PageRoute("POST", f"{_ONE}/revoke", revoke_token, ADMINS),
]
