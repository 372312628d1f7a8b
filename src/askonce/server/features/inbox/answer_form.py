"""From what a reviewer entered to an answer. Whether that fits is for the rules to say, as in the API."""

from hashlib import sha256
from typing import Any
from urllib.parse import quote, unquote

from askonce.protocol.canonical import canonical_json
from askonce.protocol.errors import invalid
from askonce.protocol.interactions import (
    Boolean,
    Form,
    Interaction,
    MultiChoice,
    Number,
    Response,
    SingleChoice,
    Text,
)
from askonce.server.features.actions.rules.answers import check_value, is_blank, require_substance
from askonce.server.http.pages.fields import Fields
from askonce.server.http.pages.numbers import read_number
from askonce.server.http.pages.problems import Problems
from askonce.server.http.pages.request import PageRequest

_ANSWER = "answer"


def input_name(question: Interaction) -> str:
    return f"{_ANSWER}.{encoded(part_id)}" if (part_id := getattr(question, "id", None)) else _ANSWER


def encoded(identifier: str) -> str:
    """An id may hold blanks or line breaks, which a form would not send back as they are."""
    return quote(identifier, safe="")


def stamp(question: Interaction) -> str:
    """An entry is kept across a change only if this is the same. Words keep their sense; a tick may not."""
    return "text" if isinstance(question, Text) else sha256(canonical_json(question)).hexdigest()[:16]


def set_aside_stale(question: Interaction | None, form: Fields) -> None:
    """Take each entry whose question has changed out of its field. The page still shows it, to copy."""
    parts = question.fields if isinstance(question, Form) else [question] if question else []
    stamps = {input_name(part): stamp(part) for part in parts}
    for name in stamps.keys() & form.values.keys():
        if form.get(f"stamp.{name}") != stamps[name]:
            form.values[f"stale.{name}"] = form.values.pop(name)
            if label := form.all(f"label.{name}"):
                form.values[f"label.stale.{name}"] = label


def read_answer(question: Interaction, request: PageRequest) -> Response:
    if not isinstance(question, Form):
        value = _entered(question, request.form)
        require_substance(question, value, _ANSWER)
        return Response(question.type, _checked(question, value))
    values = {}
    with Problems() as problems:
        for part in question.fields:
            with problems.noted():
                if not is_blank(value := _entered(part, request.form)):
                    values[part.id] = _checked(part, value)
                elif part.required:
                    raise invalid(input_name(part), "is required.")
    return Response("form", values=values)


def _checked(question: Interaction, value: Any) -> Any:
    if value is None:
        raise invalid(input_name(question), "is required.")
    return check_value(question, value, input_name(question))


def _entered(question: Interaction, form: Fields) -> Any:
    name = input_name(question)
    if isinstance(question, MultiChoice):
        return [unquote(value) for value in form.all(name)]
    if isinstance(question, Text):
        return form.get(name)
    if not (text := form.text(name)):
        return None
    if isinstance(question, Boolean):
        return {"true": True, "false": False}.get(text, text)
    if isinstance(question, SingleChoice):
        return unquote(text)
    return read_number(name, text, whole=not isinstance(question, Number))
