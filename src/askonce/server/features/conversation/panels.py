"""The conversation and the controls, on an Action's page."""

from urllib.parse import urlsplit

from msgspec import Struct

from askonce.protocol.conversation import (
    AddComment,
    BriefText,
    Control,
    ControlRequest,
    Message,
    PressControl,
    RequestContext,
    Snooze,
)
from askonce.server.core.callers import Person
from askonce.server.core.lookups import Lookups
from askonce.server.features.actions.rules.state import ActionRecord
from askonce.server.features.actions.store import events
from askonce.server.features.conversation import operations
from askonce.server.features.conversation.rules import controls, talk
from askonce.server.http.pages.forms import parse
from askonce.server.http.pages.request import PageRequest
from askonce.server.http.pages.route import Panel

_MESSAGES_SHOWN = 50


class _Question(Struct):
    """Under the name of the box that it shares with comments."""

    text: BriefText


class _Thread(Struct):
    messages: list[Message]
    has_earlier: bool


class _Button(Struct):
    control: Control
    has_expired: bool
    latest: ControlRequest | None
    #: Of a link. A label can say anything.
    host: str


def _thread(present: Lookups, reader: Person, action: ActionRecord) -> _Thread:
    if not action.conversation.message_count:
        return _Thread([], False)
    found = events.of_types(present.db, action.id, talk.MESSAGE_EVENTS, _MESSAGES_SHOWN + 1)
    return _Thread([talk.message_of(one) for one in found[-_MESSAGES_SHOWN:]], len(found) > _MESSAGES_SHOWN)


def _buttons(present: Lookups, reader: Person, action: ActionRecord) -> list[_Button]:
    return [
        _Button(
            control,
            controls.has_expired(control, present.now_ms),
            controls.latest_press(action, control.key),
            _host(control.url or ""),
        )
        for control in action.controls
    ]


def _host(url: str) -> str:
    try:
        return urlsplit(url.replace("\\", "/")).hostname or ""  # As a browser reads it.
    except ValueError:
        return ""


def _own_snooze(present: Lookups, reader: Person, action: ActionRecord) -> int | None:
    return action.snoozes.get(reader.id)


async def _comment(request: PageRequest, action_id: str) -> None:
    await operations.comment(request.context, action_id, parse(request, AddComment))


async def _ask(request: PageRequest, action_id: str) -> None:
    body = parse(request, _Question)
    await operations.request_context(request.context, action_id, RequestContext(body.text))


async def _pick_up(request: PageRequest, action_id: str) -> None:
    await operations.pick_up(request.context, action_id)


async def _put_down(request: PageRequest, action_id: str) -> None:
    await operations.put_down(request.context, action_id)


async def _snooze(request: PageRequest, action_id: str) -> str:
    await operations.snooze(request.context, action_id, parse(request, Snooze))
    return "Snoozed. It is off your list until then, and still open to the others."


async def _end_snooze(request: PageRequest, action_id: str) -> None:
    await operations.end_snooze(request.context, action_id)


async def _press(request: PageRequest, action_id: str) -> None:
    form = request.form
    seen = {name: form.get(name) for name in PressControl.__struct_fields__}
    await operations.press(
        request.context, action_id, form.get("control"), parse(request, PressControl, seen)
    )


PANELS = [
    # On a phone too, a colleague's "wait" comes before the answer.
    Panel("conversation", "before", "conversation/thread.html", _thread, stylesheet="conversation.css"),
    Panel("last-message", "after", "conversation/say.html", forms={"comment": _comment, "ask": _ask}),
    Panel("controls", "side", "conversation/controls.html", _buttons, _buttons, forms={"press": _press}),
    Panel(
        "attention",
        "side",
        "conversation/attention.html",
        _own_snooze,
        _own_snooze,
        forms={"pick_up": _pick_up, "put_down": _put_down, "snooze": _snooze, "end_snooze": _end_snooze},
    ),
]
