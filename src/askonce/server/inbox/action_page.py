"""One Action: reading it, deciding it, and recording its outcome when the worker did not."""

import asyncio
from typing import Any

from starlette.responses import HTMLResponse, Response

from askonce.protocol.decoding import convert
from askonce.protocol.errors import Code, Refusal
from askonce.protocol.requests import Decide, ReportOutcome
from askonce.protocol.responses import Action
from askonce.server.inbox import answers
from askonce.server.inbox.fields import Fields
from askonce.server.inbox.live import HOLD_SECONDS, NOTHING_NEW, require_running
from askonce.server.inbox.page import PageRoute
from askonce.server.inbox.visit import Visit
from askonce.server.operations import actions, inbox
from askonce.server.rules.callers import PEOPLE

_REFUSALS = {
    Code.ACTION_CHANGED: (
        "Your answer was not recorded: this Action changed while you were reading. "
        "Read the difference, then answer again."
    ),
    Code.IDEMPOTENCY_KEY_REUSED: "You had already sent this form with another answer, and that one stands.",
}


async def show(visit: Visit, action_id: str) -> Response:
    return await _page(visit, action_id, since=_whole_number(visit.query, "since"))


async def refresh(visit: Visit, action_id: str) -> Response:
    """The page as it is now, if anything has happened since the event that the reader has `seen`."""
    require_running(visit)
    seen, since, shown = (_whole_number(visit.query, name) for name in ("seen", "since", "shown"))
    wait = HOLD_SECONDS if "hold" in visit.query else 0
    if not await inbox.has_moved_on(visit.context, action_id, seen or 0, wait):
        return Response(status_code=NOTHING_NEW)
    reading = await inbox.read_action(visit.context, action_id, since)

    def render() -> Response:
        return HTMLResponse(visit.html("action.html", is_live=True, **_values(visit, reading, since, shown)))

    return await asyncio.to_thread(render)


async def submit(visit: Visit, action_id: str) -> Response:
    """Both forms go to the Action's own address, so a refused one leaves an address that can be opened."""
    return await (_record_outcome if "outcome" in visit.form else _decide)(visit, action_id)


async def _decide(visit: Visit, action_id: str) -> Response:
    form = visit.form
    version = _whole_number(form, "action_version")
    reading = await inbox.read_action(visit.context, action_id)
    try:
        body = convert({**_binding(form), "reason": form.text("reason"), "allow_repeats": True}, Decide)
        # A form for an earlier version may not fit today's question. The rules refuse it as stale.
        if reading.action.status == "open" and body.action_version >= reading.action.unchanged_since_version:
            body.response = answers.read_answer(reading.action.content.interaction, form)
        decided = (await actions.decide(visit.context, action_id, body)).read(Action)
    except Refusal as refusal:
        return await _page(visit, action_id, since=version, refusal=refusal)
    what = "vote" if decided.status == "open" else "answer"
    return visit.redirect(f"/actions/{action_id}", notice=f"Your {what} is recorded.")


async def _record_outcome(visit: Visit, action_id: str) -> Response:
    form = visit.form
    said = {"status": form.get("outcome"), "note": form.text("note"), "rollback": "rollback" in form}
    try:
        await actions.report_outcome(visit.context, action_id, convert(_binding(form) | said, ReportOutcome))
    except Refusal as refusal:
        return await _page(visit, action_id, refusal=refusal)
    return visit.redirect(f"/actions/{action_id}", notice="The outcome is recorded.")


async def _page(
    visit: Visit, action_id: str, *, since: int | None = None, refusal: Refusal | None = None
) -> Response:
    reading = await inbox.read_action(visit.context, action_id, since)

    def render() -> Response:
        values = {"is_live": False, **_values(visit, reading, since)}
        if refusal is None:
            return visit.render("action.html", **values)
        question = reading.action.content.interaction
        error = _REFUSALS.get(refusal.code) or answers.in_plain_words(refusal, question)
        return visit.render("action.html", status=refusal.code.status, error=error, **values)

    # Half a megabyte of content takes too long to render on the event loop.
    return await asyncio.to_thread(render)


def _values(
    visit: Visit, reading: inbox.Reading, since: int | None, shown: int | None = None
) -> dict[str, Any]:
    # Imported here because Markdown and Pygments are slow to load, and most processes never need them.
    from askonce.server.inbox.action_view import ActionView

    view = ActionView(reading, visit.context.caller.person)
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
