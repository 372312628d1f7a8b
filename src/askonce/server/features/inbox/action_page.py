"""One Action: reading it, deciding it, and recording its outcome when the worker did not."""

import asyncio
from typing import Any

from starlette.responses import HTMLResponse, Response

from askonce.protocol.decoding import convert
from askonce.protocol.errors import Code, Refusal
from askonce.protocol.requests import Decide, ReportOutcome
from askonce.server.core.callers import PEOPLE
from askonce.server.features.actions.operations import actions
from askonce.server.features.actions.rules.views import Gist
from askonce.server.features.inbox import answers, operations
from askonce.server.features.inbox.live import HOLD_SECONDS, NOTHING_NEW, require_running
from askonce.server.http.pages.fields import Fields
from askonce.server.http.pages.request import PageRequest
from askonce.server.http.pages.route import PageRoute

_REFUSALS = {
    Code.ACTION_CHANGED: (
        "Your answer was not recorded: this Action changed while you were reading. "
        "Read the difference, then answer again."
    ),
    Code.IDEMPOTENCY_KEY_REUSED: "You had already sent this form with another answer, and that one stands.",
}


async def show(request: PageRequest, action_id: str) -> Response:
    return await _page(request, action_id, since=_whole_number(request.query, "since"))


async def refresh(request: PageRequest, action_id: str) -> Response:
    """The page as it is now, if anything has happened since the event that the reader has `seen`."""
    require_running(request)
    seen, since, shown = (_whole_number(request.query, name) for name in ("seen", "since", "shown"))
    wait = HOLD_SECONDS if "hold" in request.query else 0
    if not await operations.has_moved_on(request.context, action_id, seen or 0, wait):
        return Response(status_code=NOTHING_NEW)
    reading = await operations.read_action(request.context, action_id, since)

    def render() -> Response:
        return HTMLResponse(
            request.html("inbox/action.html", is_live=True, **_values(request, reading, since, shown))
        )

    return await asyncio.to_thread(render)


async def submit(request: PageRequest, action_id: str) -> Response:
    """Both forms go to the Action's own address, so a refused one leaves an address that can be opened."""
    return await (_record_outcome if "outcome" in request.form else _decide)(request, action_id)


async def _decide(request: PageRequest, action_id: str) -> Response:
    form = request.form
    version = _whole_number(form, "action_version")
    reading = await operations.read_action(request.context, action_id)
    try:
        body = convert({**_binding(form), "reason": form.text("reason"), "allow_repeats": True}, Decide)
        # A form for an earlier version may not fit today's question. The rules refuse it as stale.
        if reading.action.status == "open" and body.action_version >= reading.action.unchanged_since_version:
            body.response = answers.read_answer(reading.action.content.interaction, form)
        decided = (await actions.decide(request.context, action_id, body)).read(Gist)
    except Refusal as refusal:
        return await _page(request, action_id, since=version, refusal=refusal)
    what = "vote" if decided.status == "open" else "answer"
    return request.redirect(f"/actions/{action_id}", notice=f"Your {what} is recorded.")


async def _record_outcome(request: PageRequest, action_id: str) -> Response:
    form = request.form
    said = {"status": form.get("outcome"), "note": form.text("note"), "rollback": "rollback" in form}
    try:
        await actions.report_outcome(
            request.context, action_id, convert(_binding(form) | said, ReportOutcome)
        )
    except Refusal as refusal:
        return await _page(request, action_id, refusal=refusal)
    return request.redirect(f"/actions/{action_id}", notice="The outcome is recorded.")


async def _page(
    request: PageRequest, action_id: str, *, since: int | None = None, refusal: Refusal | None = None
) -> Response:
    reading = await operations.read_action(request.context, action_id, since)

    def render() -> Response:
        values = {"is_live": False, **_values(request, reading, since)}
        if refusal is None:
            return request.render("inbox/action.html", **values)
        question = reading.action.content.interaction
        error = _REFUSALS.get(refusal.code) or answers.in_plain_words(refusal, question)
        return request.render("inbox/action.html", status=refusal.code.status, error=error, **values)

    # Half a megabyte of content takes too long to render on the event loop.
    return await asyncio.to_thread(render)


def _values(
    request: PageRequest, reading: operations.Reading, since: int | None, shown: int | None = None
) -> dict[str, Any]:
    # Imported here because Markdown and Pygments are slow to load, and most processes never need them.
    from askonce.server.features.inbox.action_view import ActionView

    view = ActionView(reading, request.context.caller.person)
    return {
        "view": view,
        "action": reading.action,
        "content": reading.action.content,
        "since": since,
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
    PageRoute("POST", "/actions/{action_id}", submit, PEOPLE),
]
