"""The admin pages for people."""

from typing import Any

from msgspec import UNSET
from starlette.responses import Response

from askonce.protocol.passkeys import ReviewerKeysQuery
from askonce.protocol.people import AddUser, Link, NewUser, UpdateUser, User
from askonce.server.core import notices
from askonce.server.core.callers import ADMINS
from askonce.server.features.accounts.operations import passkeys, people, tokens
from askonce.server.features.accounts.pages.passkeys import as_download
from askonce.server.features.accounts.rules.people import (
    clean_email,
    clean_other_names,
    role_flags,
    split_names,
)
from askonce.server.http.pages import forms
from askonce.server.http.pages.forms import Secret, refused_on
from askonce.server.http.pages.request import PageRequest
from askonce.server.http.pages.route import PageRoute, Tab

_LIST = "/admin/people"
_ONE = "/admin/people/{user_id}"
_ON_DEACTIVATION = (
    "is signed out, and their tokens and links end. Their votes stop counting, and so do their approvals "
    "that no worker has used yet."
)


async def people_page(request: PageRequest, link: Secret | None = None) -> Response:
    everyone = (await people.list_all(request.context)).data
    return request.render("accounts/people.html", people=everyone, link=link)


@refused_on(people_page)
async def invite(request: PageRequest) -> Response:
    given = {name: request.form.text(name) for name in ("email", "display_name")}
    role = role_flags(request.form.text("role") or "reviewer")
    added = await people.add(request.context, forms.parse(request, AddUser, given | role, email=clean_email))
    return await people_page(request, await forms.secret(request, added.read(NewUser).invite_url))


async def person_page(request: PageRequest, user_id: str, link: Secret | None = None) -> Response:
    user = await people.get(request.context, user_id)
    held = (await tokens.list_for(request.context, user.id)).data
    return request.render(
        "accounts/person.html",
        user=user,
        path=f"{_LIST}/{user.id}",
        tokens=held,
        link=link,
        passkeys=(await passkeys.list_for(request.context, user.id)).data,
        notices=await request.context.read(lambda db, _: notices.latest(db, user.id)),
    )


@refused_on(person_page)
async def update_person(request: PageRequest, user_id: str) -> Response:
    form, user = request.form, await people.get(request.context, user_id)
    given: dict[str, Any] = {name: form.text(name) for name in UpdateUser.__struct_fields__ if name in form}
    if "other_names" in given:
        given["other_names"] = split_names(given["other_names"])
    role = role_flags(form.text("role")) if "role" in form and form.is_edited("role") else {}
    body = forms.parse(request, UpdateUser, forms.edited(form, given) | role, other_names=clean_other_names)
    if body.other_names is not UNSET and set(user.other_names) != set(clean_other_names(body.other_names)):
        forms.require_current(form, other_names=", ".join(user.other_names))
    if body.is_admin is False:
        what = "an auditor" if body.is_auditor else "a reviewer"
        foreseen = await people.foresee_update(request.context, user.id, body)
        if asking := forms.ask_first(request, f"Make {user.email} {what}?", foreseen, f"Make {what}"):
            return asking
    user = (await people.update(request.context, user.id, body)).read(User)
    has_stepped_down = user.id == request.context.caller.actor.id and not user.is_admin
    return request.redirect("/account" if has_stepped_down else f"{_LIST}/{user.id}", notice="Saved.")


@refused_on(person_page)
async def deactivate(request: PageRequest, user_id: str) -> Response:
    user = await people.get(request.context, user_id)
    if user.is_active:
        foreseen = (await people.foresee_departure(request.context, user.id)).warnings
        warnings = [*foreseen, f"{user.email} {_ON_DEACTIVATION}"]
        if asking := forms.ask_first(request, "Deactivate this account?", warnings, "Deactivate"):
            return asking
    await people.update(request.context, user.id, UpdateUser(is_active=False))
    return request.redirect(f"{_LIST}/{user.id}")


@refused_on(person_page)
async def make_link(request: PageRequest, user_id: str) -> Response:
    user = await people.get(request.context, user_id)
    warnings = await people.made_for_others(request.context, user.id)
    if (await passkeys.list_for(request.context, user.id)).data:
        warnings.append(
            "Their passkeys will be removed, and the open votes and unused approvals that those signed will "
            "stop counting. A worker that pins them will need the new one."
        )
    heading = f"Make a link for {user.email}? Once it is used:"
    if asking := forms.ask_first(request, heading, warnings, "Make the link"):
        return asking
    link = (await people.make_link(request.context, user.id)).read(Link)
    return await person_page(request, user.id, await forms.secret(request, link.url))


@refused_on(person_page)
async def revoke_token(request: PageRequest, user_id: str) -> Response:
    await tokens.revoke_for(request.context, user_id, request.form.text("token_id"))
    return request.redirect(f"{_LIST}/{user_id}", notice="The token is revoked.")


@refused_on(person_page)
async def remove_passkey(request: PageRequest, user_id: str) -> Response:
    await passkeys.remove_for(request.context, user_id, request.form.text("passkey_id"))
    return request.redirect(f"{_LIST}/{user_id}", notice="The passkey is removed.")


async def reviewer_keys(request: PageRequest, user_id: str = "") -> Response:
    return as_download(await passkeys.reviewer_keys(request.context, ReviewerKeysQuery(people=user_id)))


PAGES = [
    PageRoute("GET", _LIST, people_page, ADMINS, tabs=[Tab("admin", 20, "People")]),
    PageRoute("POST", _LIST, invite, ADMINS),
    PageRoute("GET", _ONE, person_page, ADMINS),
    PageRoute("POST", _ONE, update_person, ADMINS),
    PageRoute("POST", f"{_ONE}/deactivate", deactivate, ADMINS),
    PageRoute("GET", f"{_ONE}/link", person_page, ADMINS),  # The form's answer leaves the browser here.
    PageRoute("POST", f"{_ONE}/link", make_link, ADMINS),
    PageRoute("POST", f"{_ONE}/revoke", revoke_token, ADMINS),
    PageRoute("POST", f"{_ONE}/passkeys/remove", remove_passkey, ADMINS),
    PageRoute("GET", f"{_ONE}/reviewer-keys", reviewer_keys, ADMINS),
    PageRoute("GET", "/admin/reviewer-keys", reviewer_keys, ADMINS),
]
