"""Between a question and its form. Whether an answer fits is for the rules to say, as it is for the API."""

import re
from decimal import Decimal
from hashlib import sha256
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from askonce.protocol.approval import (
    APPROVE,
    REJECT,
    approval_option_id,
    is_rejection,
    permits_execution,
    rejection_option_id,
)
from askonce.protocol.canonical import canonical_json
from askonce.protocol.content import ApprovalPolicy, Content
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
from askonce.protocol.text import reveal
from askonce.server.http.pages.fields import Fields

_ANSWER = "answer"
_MAX_BUTTONS = 4
_STYLES = {"default": "", "primary": "primary", "destructive": "danger"}
_BLANK: tuple[object, ...] = (None, "", [])
# What a number field may send: unlike JSON, it allows `.5` and `007`.
_NUMBER = re.compile(r"[-+]?([0-9]{1,40}(\.[0-9]{0,40})?|\.[0-9]{1,40})([eE][-+]?[0-9]{1,3})?")


class Choice(NamedTuple):
    #: What the form sends.
    value: str
    label: str
    #: What choosing it does or records, unless the label says so. The asker could label a yes "Stop".
    meaning: str | None
    rejects: bool


def input_name(question: Interaction) -> str:
    return f"{_ANSWER}.{_encoded(part_id)}" if (part_id := getattr(question, "id", None)) else _ANSWER


def stamp(question: Interaction) -> str:
    """An entry is kept across a change only if this is the same. Words keep their sense; a tick may not."""
    return "text" if isinstance(question, Text) else sha256(canonical_json(question)).hexdigest()[:16]


def choices(
    question: Boolean | SingleChoice | MultiChoice, policy: ApprovalPolicy | None, *, is_vote: bool
) -> list[Choice]:
    is_verdict = not (isinstance(question, MultiChoice) or hasattr(question, "id"))
    found = []
    for answer, label in _labels(question).items():
        given = Response(question.type, answer)
        if rejects := is_verdict and is_rejection(question, policy, given):
            meaning, plain = "rejects", [REJECT, "no"]
        elif is_verdict and (is_vote or permits_execution(question, policy, given)):
            meaning, plain = "approves", [APPROVE, "yes"]
        else:
            meaning = reveal(answer) if isinstance(answer, str) else "yes" if answer else "no"
            plain = [_folded(meaning)]
        value = _encoded(answer) if isinstance(answer, str) else str(answer).lower()
        found.append(Choice(value, label, None if _folded(label) in plain else meaning, rejects))
    return found


def button_styles(content: Content) -> list[str]:
    """A question with a few choices is answered in one click. Any other gets no buttons of its own."""
    question = content.interaction
    if isinstance(question, Boolean):
        return ["primary", ""]
    if not isinstance(question, SingleChoice) or len(question.options) > _MAX_BUTTONS:
        return []
    styles = [_STYLES[option.style] for option in question.options]
    approval = approval_option_id(content.approval_policy)
    return styles if any(styles) else ["primary" * (option.id == approval) for option in question.options]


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
    if isinstance(question, Boolean | SingleChoice | MultiChoice):
        chosen = value if isinstance(value, list) else [value]
        return ", ".join(label for answer, label in _labels(question).items() if answer in chosen) or "None"
    unit = f"of {question.max}" if isinstance(question, Rating) else getattr(question, "unit", None)
    return f"{value} {unit}" if unit else str(value)


def _labels(question: Boolean | SingleChoice | MultiChoice) -> dict[str | bool, str]:
    if isinstance(question, Boolean):
        return {True: question.true_label or "Yes", False: question.false_label or "No"}
    return {option.id: option.label for option in question.options}


def _folded(name: str) -> str:
    return re.sub(r"(?<=\w)[-_]", " ", name).casefold()


def _encoded(identifier: str) -> str:
    """An id may hold blanks or line breaks, which a form would not send back as they are."""
    return quote(identifier, safe="")
