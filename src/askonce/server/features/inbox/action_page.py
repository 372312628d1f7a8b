"""One Action: reading it, deciding it, revoking its approval, and recording an outcome that is unknown."""

import asyncio
from typing import Any

import msgspec
from msgspec import Struct
from starlette.responses import HTMLResponse, JSONResponse, Response

from askonce.protocol.approval import verdict_of
from askonce.protocol.decoding import convert, parse_json
from askonce.protocol.errors import Code, Refusal
from askonce.protocol.requests import Assertion, Decide, GrantSeconds, ReportOutcome, Revoke
from askonce.server.core.callers import PEOPLE, REVIEWERS
from askonce.server.features.actions.operations import actions, signing
from askonce.server.features.actions.rules.views import Gist
from askonce.server.features.inbox import answer_form, edit_form, list_page
from askonce.server.features.inbox.live import HOLD_SECONDS, NOTHING_NEW, require_running
from askonce.server.features.inbox.reading import Reading, has_moved_on, read_action, read_receipt
from askonce.server.http.pages.fields import Fields
from askonce.server.http.pages.forms import parse, refused_on
from askonce.server.http.pages.problems import Problems
from askonce.server.http.pages.request import PageRequest
from askonce.server.http.pages.route import PageRoute, Panel

_REFUSALS = {
    Code.ACTION_CHANGED: "Your answer was not recorded: this Action changed while you were reading. "
    "Read the difference, then answer again.",
    Code.IDEMPOTENCY_KEY_REUSED: "You had already sent this form with another answer, and that one stands.",
    Code.PASSKEY_REQUIRED: "Your answer was not recorded: it has to be signed with a passkey. "
    "Answer again, with JavaScript on.",
}


class _Granting(Struct):
    grant_seconds: GrantSeconds | None = None


async def show(request: PageRequest, action_id: str) -> Response:
    return await _page(request, action_id, since=_whole_number(request.query, "since"))


async def refresh(request: PageRequest, action_id: str) -> Response:
    """The page as it is now, if anything has happened since the event that the reader has `seen`."""
    require_running(request)
    seen, since, shown = (_whole_number(request.query, name) for name in ("seen", "since", "shown"))
    wait = HOLD_SECONDS if "hold" in request.query else 0
    digest = request.query.get("digest")
    if not await has_moved_on(request.context, action_id, seen or 0, digest, wait, request.panels):
        return Response(status_code=NOTHING_NEW)
    reading = await read_action(request.context, action_id, since, request.panels)
    place = await list_page.place(request, reading.action)

    def render() -> Response:
        values = _values(reading, place, since, shown, is_unread=reading.is_revised)
        return HTMLResponse(request.html("inbox/action.html", **values))

    return await asyncio.to_thread(render)


async def download_receipt(request: PageRequest, action_id: str) -> Response:
    body = msgspec.json.format(msgspec.json.encode(await read_receipt(request.context, action_id))) + b"\n"
    headers = {"content-disposition": f'attachment; filename="{action_id}.json"'}
    return Response(body, headers=headers, media_type="application/json")


async def submit(request: PageRequest, action_id: str) -> Response:
    """Every form goes to the Action's own address, so a refused one leaves an address that can be opened."""
    form = request.form
    if panel := next((one for one in request.panels if form.get("do") in one.forms), None):
        return await _submit_to(request, action_id=action_id, panel=panel)
    act = _record_outcome if "outcome" in form else _revoke if "revoke" in form else _decide
    try:
        notice = await act(request, action_id)
    except Refusal as refusal:
        if refusal.code.status >= 500:
            raise
        words = _REFUSALS.get(refusal.code)
        request.refuse(Refusal(refusal.code, words) if words else refusal)
        return await _page(request, action_id, since=_whole_number(form, "since"))
    return request.redirect(f"/actions/{action_id}{list_page.carried(request)}", notice=notice)


async def _as_it_was_read(request: PageRequest, action_id: str, panel: Panel) -> Response:
    return await _page(request, action_id, since=_whole_number(request.form, "since"))


@refused_on(_as_it_was_read)
async def _submit_to(request: PageRequest, action_id: str, panel: Panel) -> Response:
    notice = await panel.forms[request.form.get("do")](request, action_id)
    if isinstance(notice, Response):
        return notice
    place = "" if notice else f"#{panel.name}"
    return request.redirect(f"/actions/{action_id}{list_page.carried(request)}{place}", notice=notice)


async def challenge(request: PageRequest, action_id: str) -> Response:
    """For the script: what a passkey must sign before the same form is sent.

    With neither `options` nor a `problem`, it sends the form unsigned, and the page says what became of it.
    """
    try:
        options = await signing.options_for(request.context, action_id, await _answer(request, action_id))
    except Refusal as refusal:
        is_about_passkeys = refusal.code in (Code.PASSKEY_REQUIRED, Code.INVALID_STATE)
        return JSONResponse(
            {"problem": refusal.message} if is_about_passkeys or refusal.code.status >= 500 else {}
        )
    return JSONResponse({"options": options})


async def _decide(request: PageRequest, action_id: str) -> str:
    body, context = await _answer(request, action_id), request.context
    if "signature" in request.form:
        if text := request.form.take("signature"):
            body.signature = convert(parse_json(text.encode()), Assertion)
        # No two signatures are alike, and the same answer signed again is still a retry.
        context = context.keyed(request.form_key, (request.http.scope["path"], request.form.values))
    decided = (await actions.decide(context, action_id, body)).read(Gist)
    if body.amend:
        return f"Your change is recorded{', and needs others to approve it' * (decided.status == 'open')}."
    return f"Your {'vote' if decided.status == 'open' else 'answer'} is recorded."


async def _answer(request: PageRequest, action_id: str) -> Decide:
    form, action = request.form, (await read_action(request.context, action_id)).action
    # A form for an earlier version may not fit today's question. The rules refuse it as stale.
    version = _whole_number(form, "action_version") or 0
    is_current = action.status == "open" and version >= action.unchanged_since_version
    question, answer, amend, grant_seconds = action.content.interaction, None, {}, None
    with Problems() as problems:
        with problems.noted():
            if question and is_current and "reject" not in form:
                answer = answer_form.read_answer(question, request)
        with problems.noted():
            body = parse(request, Decide, {**_binding(form), "reason": form.text("reason")})
        # What goes with a yes is dropped with a no, which nothing should hold up.
        if answer and verdict_of(action.content, answer) != "rejected":
            with problems.noted():
                amend = edit_form.read_amendment(action, request)
            with problems.noted():
                grant_seconds = parse(request, _Granting).grant_seconds
    body.response, body.reject, body.allow_repeats = answer, "reject" in form, True
    body.amend, body.grant_seconds = amend, grant_seconds
    return body


async def _revoke(request: PageRequest, action_id: str) -> str:
    await actions.revoke(request.context, action_id, parse(request, Revoke))
    return "The approval is revoked."


async def _record_outcome(request: PageRequest, action_id: str) -> str:
    form = request.form
    said = {"status": form.get("outcome"), "note": form.text("note"), "rollback": "rollback" in form}
    await actions.report_outcome(
        request.context, action_id, parse(request, ReportOutcome, _binding(form) | said)
    )
    return "The outcome is recorded."


async def _page(request: PageRequest, action_id: str, *, since: int | None) -> Response:
    reading = await read_action(request.context, action_id, since, request.panels)
    answer_form.set_aside_stale(reading.action.content.interaction, request.form)
    place = await list_page.place(request, reading.action)

    def render() -> Response:
        is_unread = reading.is_revised and request.refused is not None
        return request.render("inbox/action.html", **_values(reading, place, since, is_unread=is_unread))

    # Half a megabyte of content takes too long to render on the event loop.
    return await asyncio.to_thread(render)


def _values(
    reading: Reading,
    place: list_page.Place,
    since: int | None,
    shown: int | None = None,
    *,
    is_unread: bool,
) -> dict[str, Any]:
    # Imported here because Markdown and Pygments are slow to load, and most processes never need them.
    from askonce.server.features.inbox.action_view import ActionView

    view = ActionView(reading)
    return {
        "view": view,
        "action": reading.action,
        "content": reading.action.content,
        "address": f"/actions/{reading.action.id}{place.carried}",
        "place": place,
        "since": since,
        "is_unread": is_unread and reading.action.status == "open",
        # A live update leaves out what the reader already has.
        "with_content": shown != reading.action.unchanged_since_version,
    }


def _binding(form: Fields) -> dict[str, Any]:
    return {"action_version": _whole_number(form, "action_version"), "fingerprint": form.get("fingerprint")}


def _whole_number(fields: Fields, name: str) -> int | None:
    text = fields.text(name)
    return int(text) if text.isascii() and text.isdigit() and len(text) < 16 else None


PAGES = [
    PageRoute("GET", "/actions/{action_id}", show, PEOPLE),
    PageRoute("GET", "/actions/{action_id}/live", refresh, PEOPLE),
    PageRoute("GET", "/actions/{action_id}/receipt", download_receipt, PEOPLE),
    PageRoute("POST", "/actions/{action_id}", submit, REVIEWERS),
    PageRoute("POST", "/actions/{action_id}/challenge", challenge, REVIEWERS),
]
