"""A question's choices and its answer, in the words that a page shows."""

import re
from typing import Any, NamedTuple

from askonce.protocol.approval import APPROVE, REJECT, approving_option, verdict_of
from askonce.protocol.content import Content
from askonce.protocol.interactions import (
    Boolean,
    Form,
    Interaction,
    MultiChoice,
    Rating,
    Response,
    SingleChoice,
)
from askonce.protocol.text import reveal
from askonce.server.features.actions.rules.wording import answer_in_words
from askonce.server.features.inbox.answer_form import encoded

_MAX_BUTTONS = 4
_STYLES = {"default": "", "primary": "primary", "destructive": "danger"}


class Choice(NamedTuple):
    #: What the form sends.
    value: str
    label: str
    #: What choosing it does or records, unless the label says so. The asker could label a yes "Stop".
    meaning: str | None
    rejects: bool


def choices(question: Boolean | SingleChoice | MultiChoice, content: Content) -> list[Choice]:
    is_verdict = not (isinstance(question, MultiChoice) or hasattr(question, "id"))
    found = []
    for answer, label in _labels(question).items():
        verdict = verdict_of(content, Response(question.type, answer)) if is_verdict else None
        if rejects := verdict == "rejected":
            meaning, plain = "rejects", [REJECT, "no"]
        elif verdict == "approved":
            meaning, plain = "approves", [APPROVE, "yes"]
        else:
            meaning = reveal(answer) if isinstance(answer, str) else "yes" if answer else "no"
            plain = [_folded(meaning)]
        value = encoded(answer) if isinstance(answer, str) else str(answer).lower()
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
    approval = approving_option(content)
    return styles if any(styles) else ["primary" * (option.id == approval) for option in question.options]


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


def _spelled(question: Interaction, value: Any) -> str:
    words = answer_in_words(question, Response(question.type, value))
    return f"{words} of {question.max}" if isinstance(question, Rating) else words or "None"


def _labels(question: Boolean | SingleChoice | MultiChoice) -> dict[str | bool, str]:
    if isinstance(question, Boolean):
        return {True: question.true_label or "Yes", False: question.false_label or "No"}
    return {option.id: option.label for option in question.options}


def _folded(name: str) -> str:
    return re.sub(r"(?<=\w)[-_]", " ", name).casefold()
