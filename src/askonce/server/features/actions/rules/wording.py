"""An answer in the words that its question used, for people to read."""

from typing import Any

from askonce.protocol.interactions import Boolean, Form, Interaction, MultiChoice, Response, SingleChoice


def answer_in_words(question: Interaction | None, answer: Response | None) -> str:
    if answer is None:
        return ""
    if isinstance(question, Form):
        values = answer.values or {}
        given = (field for field in question.fields if values.get(field.id) is not None)
        return "; ".join(f"{field.label}: {_value(field, values[field.id])}" for field in given)
    return "" if answer.value is None else _value(question, answer.value)


def _value(question: Interaction | None, value: Any) -> str:
    if isinstance(question, Boolean):
        return (question.true_label or "Yes") if value else (question.false_label or "No")
    if isinstance(question, SingleChoice | MultiChoice):
        labels = {option.id: option.label for option in question.options}
        return ", ".join(
            labels.get(one) or str(one) for one in (value if isinstance(value, list) else [value])
        )
    return f"{value} {unit}" if (unit := getattr(question, "unit", None)) else str(value)
