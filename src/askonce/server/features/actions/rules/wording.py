"""An answer in the words that its question used, and how it was given, for people to read."""

import re
from typing import Any

from askonce.protocol.interactions import Boolean, Form, Interaction, MultiChoice, Response, SingleChoice
from askonce.protocol.responses import How

_WAYS = {
    "page": "on the page",
    "token": "with a token",
    "slack": "in Slack",
    "test_key": "with a test key",
    "source": "with the Source's key",
    "rule": "by a rule",
    "grant": "under a grant",
    "expiry": "at the deadline",
    "server": "by the server",
}
_SIGN_INS = {
    "password": "a password",
    "passkey": "a passkey",
    "sso": "single sign-on",
    "invite": "an invite or setup link",
    "reset": "a reset link",
}


def answer_in_words(question: Interaction | None, answer: Response | None) -> str:
    if answer is None:
        return ""
    if isinstance(question, Form):
        values = answer.values or {}
        given = (field for field in question.fields if values.get(field.id) is not None)
        return "; ".join(f"{field.label}: {_value(field, values[field.id])}" for field in given)
    return "" if answer.value is None else _value(question, answer.value)


def how_in_words(how: How | None) -> str:
    """It follows a verb, such as "approved"."""
    if how is None:
        return ""
    words = _WAYS[how.type]
    if how.signed_in_with in _SIGN_INS:
        words += f", signed in by {_SIGN_INS[how.signed_in_with]}"
    if how.issued_by:
        words += f" that {'the operator' if how.issued_by == 'operator' else 'an admin'} made for them"
    if how.token_id:
        words += f" ({_quoted(how.token_label)}, {how.token_id})" if how.token_label else f" ({how.token_id})"
    if how.passkey:
        words += f", and signed with the passkey {_quoted(how.passkey)}"
    if how.passkey_age_seconds is not None:
        words += f", added {span_in_words(how.passkey_age_seconds)} earlier"
    return words


def span_in_words(seconds: float) -> str:
    minutes = round(seconds / 60)
    for unit, size in (("days", 24 * 60), ("hours", 60), ("minutes", 1)):
        if minutes >= 2 * size:
            return f"{round(minutes / size)} {unit}"
    return "a minute or so"


def _quoted(name: str) -> str:
    """A name must not end its own quotation, and go on to claim a signature."""
    return "“" + re.sub("[“”]", "'", name) + "”"


def _value(question: Interaction | None, value: Any) -> str:
    if isinstance(question, Boolean):
        return (question.true_label or "Yes") if value else (question.false_label or "No")
    if isinstance(question, SingleChoice | MultiChoice):
        labels = {option.id: option.label for option in question.options}
        return ", ".join(
            labels.get(one) or str(one) for one in (value if isinstance(value, list) else [value])
        )
    return f"{value} {unit}" if (unit := getattr(question, "unit", None)) else str(value)
