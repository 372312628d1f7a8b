"""Between a question and its form. Whether an answer fits is for the rules to say, as it is for the API."""

import re
from decimal import Decimal
from typing import Any
from urllib.parse import quote, unquote

from askonce.protocol.approval import approval_option_id, is_rejection, rejection_option_id
from askonce.protocol.content import Content
from askonce.protocol.decoding import parse_json
from askonce.protocol.errors import Code, Refusal, invalid
from askonce.protocol.interactions import (
    Boolean,
    Form,
    Interaction,
    MultiChoice,
    Rating,
    Response,
    SingleChoice,
    Text,
)
from askonce.server.inbox.fields import Fields

_ANSWER = "answer"
_MAX_BUTTONS = 4
_BLANK: tuple[object, ...] = (None, "", [])
# What a number field may send: unlike JSON, it allows `.5` and `007`.
_NUMBER = re.compile(r"[-+]?([0-9]{1,40}(\.[0-9]{0,40})?|\.[0-9]{1,40})([eE][-+]?[0-9]{1,3})?")


def input_name(question: Interaction) -> str:
    return f"{_ANSWER}.{_encoded(part_id)}" if (part_id := getattr(question, "id", None)) else _ANSWER


def choices(question: Boolean | SingleChoice | MultiChoice) -> list[tuple[str, str]]:
    """The value that the form sends for each choice, and its label."""
    if isinstance(question, Boolean):
        return [("true", question.true_label or "Yes"), ("false", question.false_label or "No")]
    return [(_encoded(option.id), option.label) for option in question.options]


def buttons(content: Content) -> list[dict[str, Any]]:
    """A question with a few choices is answered in one click. Any other gets no buttons of its own."""
    question, policy = content.interaction, content.approval_policy
    if isinstance(question, Boolean):
        answers: list[tuple[Any, str]] = [(True, "primary"), (False, "default")]
    elif isinstance(question, SingleChoice) and len(question.options) <= _MAX_BUTTONS:
        is_plain = all(option.style == "default" for option in question.options)
        answers = [
            (option.id, "primary" if is_plain and option.id == approval_option_id(policy) else option.style)
            for option in question.options
        ]
    else:
        return []
    return [
        {
            "value": value,
            "label": label,
            "style": {"primary": "primary", "destructive": "danger"}.get(style, ""),
            "rejects": is_rejection(question, policy, Response(question.type, answer)),
        }
        for (value, label), (answer, style) in zip(choices(question), answers, strict=True)
    ]


def has_rejection(content: Content) -> bool:
    question = content.interaction
    if isinstance(question, SingleChoice):
        return rejection_option_id(question, content.approval_policy) is not None
    return isinstance(question, Boolean)


def read_answer(question: Interaction | None, form: Fields) -> Response | None:
    if question is None:
        return None
    if isinstance(question, Form):
        given = {part.id: _value(part, form) for part in question.fields}
        return Response("form", values={name: value for name, value in given.items() if value not in _BLANK})
    if (value := _value(question, form)) is None:
        raise invalid("response.value", "is required.")
    return Response(question.type, value)


def in_plain_words(refusal: Refusal, question: Interaction | None) -> str:
    """A refusal names a field as the API does. A person knows it by its label."""
    if refusal.code is not Code.VALIDATION_ERROR:
        return refusal.message
    labels = {"response.value": "Your answer", "reason": "The reason", "note": "The note"}
    if isinstance(question, Form):
        labels |= {f"response.values.{part.id}": f"“{part.label}”" for part in question.fields}
    field = refusal.details.get("field", "")
    problem = refusal.message.removeprefix(f"{field}: ")
    if problem.startswith("Expected `str` of length <= "):
        problem = f"must be at most {problem.split()[-1].rstrip('.')} characters."
    return f"{labels[field]} {problem}" if field in labels else refusal.message


def spell(question: Interaction | None, answer: Response | None) -> list[tuple[str, str]]:
    """An answer in the words of its question: a label and a value for each part."""
    if question is None or answer is None:
        return []
    if isinstance(question, Form):
        values = answer.values or {}
        return [
            (part.label, _spelled(part, values[part.id])) for part in question.fields if part.id in values
        ]
    return [(question.label, _spelled(question, answer.value))]


def _value(question: Interaction, form: Fields) -> Any:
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
    if not _NUMBER.fullmatch(text):
        return text
    try:
        return parse_json(str(Decimal(text)).encode())
    except Refusal:
        field = f"response.values.{question.id}" if hasattr(question, "id") else "response.value"
        raise invalid(field, "has more digits than can be kept exactly.") from None


def _spelled(question: Interaction, value: Any) -> str:
    if isinstance(question, Boolean):
        return choices(question)[0 if value else 1][1]
    if isinstance(question, SingleChoice | MultiChoice):
        chosen = value if isinstance(value, list) else [value]
        return ", ".join(option.label for option in question.options if option.id in chosen) or "None"
    unit = f"of {question.max}" if isinstance(question, Rating) else getattr(question, "unit", None)
    return f"{value} {unit}" if unit else str(value)


def _encoded(identifier: str) -> str:
    """An id may hold blanks or line breaks, which a form would not send back as they are."""
    return quote(identifier, safe="")
