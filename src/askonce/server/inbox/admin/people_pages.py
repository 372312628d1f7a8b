"""The admin pages for people."""

from typing import Any

from starlette.responses import Response

from askonce.protocol.admin import AddUser, Link, NewUser, UpdateUser, User
from askonce.protocol.decoding import convert
from askonce.server.inbox.account.forms import edited, refused_on
from askonce.server.inbox.page import PageRoute
from askonce.server.inbox.visit import Visit
from askonce.server.operations import people, tokens
from askonce.server.rules.callers import ADMINS

_LIST = "/admin/people"
_ONE = "/admin/people/{user_id}"


async def people_page(visit: Visit, link: str | None = None, **shown: Any) -> Response:
    everyone = (await people.list_all(visit.context)).data
    return visit.render("admin/people.html", people=everyone, link=link, **shown)


@refused_on(people_page)
async def invite(visit: Visit) -> Response:
    body = convert(_given(visit, AddUser), AddUser, strict=False)
    return await people_page(visit, (await people.add(visit.context, body)).read(NewUser).invite_url)


async def person_page(visit: Visit, user_id: str, link: Link | None = None, **shown: Any) -> Response:
    user = await people.get(visit.context, user_id)
    held = (await tokens.list_for(visit.context, user.id)).data
    path = f"{_LIST}/{user.id}"
    return visit.render("admin/person.html", user=user, path=path, tokens=held, link=link, **shown)


@refused_on(person_page)
async def update_person(visit: Visit, user_id: str) -> Response:
    body = convert(edited(visit.form, _given(visit, UpdateUser)), UpdateUser, strict=False)
    user = (await people.update(visit.context, user_id, body)).read(User)
    has_stepped_down = user.id == visit.context.caller.actor.id and not user.is_admin
    return visit.redirect("/account" if has_stepped_down else f"{_LIST}/{user.id}", notice="Saved.")


@refused_on(person_page)
async def make_link(visit: Visit, user_id: str) -> Response:
    return await person_page(visit, user_id, (await people.make_link(visit.context, user_id)).read(Link))


async def revoke_token(visit: Visit, user_id: str) -> Response:
    await tokens.revoke_for(visit.context, user_id, visit.form.text("token_id"))
    return visit.redirect(f"{_LIST}/{user_id}", notice="The token is revoked.")


def _given(visit: Visit, kind: type[AddUser | UpdateUser]) -> dict[str, str]:
    return {name: visit.form.text(name) for name in kind.__struct_fields__ if name in visit.form}


PAGES = [
    PageRoute("GET", _LIST, people_page, ADMINS),
    PageRoute("POST", _LIST, invite, ADMINS),
    PageRoute("GET", _ONE, person_page, ADMINS),
    PageRoute("POST", _ONE, update_person, ADMINS),
    PageRoute("GET", f"{_ONE}/link", person_page, ADMINS),  # The form's answer leaves the browser here.
    PageRoute("POST", f"{_ONE}/link", make_link, ADMINS),
    PageRoute("POST", f"{_ONE}/revoke", revoke_token, ADMINS),
]
