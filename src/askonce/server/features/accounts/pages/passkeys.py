"""A person's page for their passkeys, and what the other account pages need in order to ask for one."""

import secrets
from collections.abc import Sequence

import msgspec
from starlette.responses import Response

from askonce.protocol.fields import JsonObject
from askonce.protocol.passkeys import RenamePasskey
from askonce.protocol.signatures import ReviewerKeyFile
from askonce.server.core import notices
from askonce.server.core.callers import PEOPLE, Person
from askonce.server.core.passkeys import StoredPasskey
from askonce.server.core.relying_party import RelyingParty
from askonce.server.features.accounts import ways_in
from askonce.server.features.accounts.operations import passkeys
from askonce.server.features.passkeys import ceremonies, challenges
from askonce.server.http.pages import forms
from askonce.server.http.pages.forms import refused_on
from askonce.server.http.pages.request import PageRequest
from askonce.server.http.pages.route import PageRoute, Tab

_PAGE = "/account/passkeys"


async def passkeys_page(request: PageRequest) -> Response:
    settings, person = request.service.settings, request.context.caller.person
    is_fresh, held = await request.context.read(
        lambda db, caller: (ways_in.fresh(db, caller), ceremonies.usable_by(db, settings, person.id))
    )
    party = RelyingParty.at(settings.public_url)
    return request.render(
        "accounts/passkeys.html",
        passkeys=(await passkeys.list_own(request.context)).data,
        party=party,
        options=await making_options(request, person, held) if is_fresh and not party.obstacle else None,
        signs_in="passkey" in settings.sign_in,
        next_path=_next_path(request),
    )


@refused_on(passkeys_page)
async def add(request: PageRequest) -> Response:
    await passkeys.add_own(request.context, answered(request))
    await _see_own_change(request)
    return request.redirect(_next_path(request), notice="The passkey is added.")


@refused_on(passkeys_page)
async def rename(request: PageRequest) -> Response:
    body = forms.parse(request, RenamePasskey)
    await passkeys.rename_own(request.context, request.form.text("passkey_id"), body)
    return request.redirect(_PAGE, notice="Saved.")


@refused_on(passkeys_page)
async def remove(request: PageRequest) -> Response:
    await passkeys.remove_own(request.context, request.form.text("passkey_id"))
    await _see_own_change(request)
    return request.redirect(_PAGE, notice="The passkey is removed. Delete it from its device too.")


@refused_on(passkeys_page)
async def download(request: PageRequest) -> Response:
    return as_download(await passkeys.own_reviewer_keys(request.context))


def as_download(keys: ReviewerKeyFile) -> Response:
    headers = {"content-disposition": 'attachment; filename="reviewer-keys.json"'}
    body = msgspec.json.format(msgspec.json.encode(keys)) + b"\n"
    return Response(body, headers=headers, media_type="application/json")


async def signing_options(request: PageRequest) -> JsonObject:
    return ceremonies.signing_options(request.service.settings, await _challenge(request))


async def making_options(
    request: PageRequest, person: Person | None, besides: Sequence[StoredPasskey] = ()
) -> JsonObject:
    """The first admin is nobody yet; the script names their passkey after the address that they type."""
    handle, email = (person.id, person.email) if person else (secrets.token_hex(16), "")
    return ceremonies.making_options(
        request.service.settings, await _challenge(request), handle, email, besides
    )


def answered(request: PageRequest) -> passkeys.Answered:
    form = request.form
    return passkeys.Answered(request.browser, form.get("challenge"), form.get("passkey"), form.text("name"))


def _next_path(request: PageRequest) -> str:
    """A question that needs a passkey sends people here, and they go back to it."""
    return _PAGE if request.next_path == "/" else request.next_path


async def _challenge(request: PageRequest) -> bytes:
    now_ms = await request.service.read(lambda db: db.now_ms())
    return challenges.new(request.service.vault, request.browser, now_ms)


async def _see_own_change(request: PageRequest) -> None:
    """Nobody needs warning of what they have just done, but an earlier notice must not go with it."""
    if not request.unseen:
        request.see(await request.context.read(lambda db, caller: notices.latest(db, caller.person.id)))


PAGES = [
    PageRoute("GET", _PAGE, passkeys_page, PEOPLE, tabs=[Tab("account", 15, "Passkeys")]),
    PageRoute("POST", _PAGE, add, PEOPLE),
    PageRoute("POST", f"{_PAGE}/rename", rename, PEOPLE),
    PageRoute("POST", f"{_PAGE}/remove", remove, PEOPLE),
    PageRoute("GET", f"{_PAGE}/reviewer-keys", download, PEOPLE),
]
