"""The controls for a subject's `editable` fields, and from what was typed into them to an amendment."""

from hashlib import sha256
from typing import Any, Literal, NamedTuple

import msgspec

from askonce.protocol.decoding import convert, parse_json
from askonce.protocol.errors import Refusal, invalid
from askonce.protocol.fields import JsonObject
from askonce.protocol.text import reveal
from askonce.server.features.actions.rules.state import ActionRecord
from askonce.server.features.inbox.answer_form import encoded
from askonce.server.http.pages.numbers import read_number
from askonce.server.http.pages.problems import Problems
from askonce.server.http.pages.request import PageRequest

_MOST_ROWS = 10
_ROW_LENGTH = 22


class Control(NamedTuple):
    field: str
    kind: Literal["text", "whole", "number", "boolean", "json"]
    text: str

    @property
    def name(self) -> str:
        return f"amend.{encoded(self.field)}"

    @property
    def rows(self) -> int:
        return min(_MOST_ROWS, sum(len(line) // _ROW_LENGTH + 1 for line in self.text.split("\n")))

    @property
    def stamp(self) -> str:
        """A draft is put back only over the value that it began from."""
        return sha256(self.text.encode()).hexdigest()[:16]


def controls(action: ActionRecord) -> list[Control]:
    asked, now = action.content.subject or {}, action.subject or {}
    return [_control(name, asked[name], now[name]) for name in action.content.editable]


def read_amendment(action: ActionRecord, request: PageRequest) -> JsonObject:
    """Only the fields that were touched, so that no other is changed by its trip through a browser."""
    form, values = request.form, {}
    with Problems() as problems:
        for control in controls(action):
            if control.name in form and form.get(control.name) != control.text:
                with problems.noted():
                    values[control.field] = _entered(control, form.get(control.name))
    return values


def _control(name: str, asked: Any, now: Any) -> Control:
    # A browser would drop a carriage return, and show nothing for an invisible character.
    if isinstance(asked, str) and reveal(plain := now.replace("\t", "").replace("\n", "")) == plain:
        return Control(name, "text", now)
    text = msgspec.json.encode(now).decode()
    if isinstance(asked, bool):
        return Control(name, "boolean", text)
    if isinstance(asked, int | float):
        return Control(name, "whole" if isinstance(asked, int) else "number", text)
    return Control(name, "json", msgspec.json.format(text, indent=0))


def _entered(control: Control, typed: str) -> Any:
    if control.kind == "text":
        return typed
    if control.kind in ("whole", "number"):
        return read_number(control.name, typed, whole=control.kind == "whole")
    try:
        return convert({control.field: parse_json(typed.encode())}, JsonObject)[control.field]
    except Refusal:
        raise invalid(control.name, 'must be one JSON value, such as ["a", "b"].') from None
