"""Whether an answer fits its question."""

from fractions import Fraction
from typing import Any

from askonce.protocol.errors import invalid
from askonce.protocol.fields import MAX_EXACT_INTEGER
from askonce.protocol.interactions import (
    Boolean,
    Form,
    Interaction,
    MultiChoice,
    Number,
    Rating,
    Response,
    SingleChoice,
    Text,
    WholeNumber,
)

MAX_TEXT_LENGTH = 100_000


def answer_to(
    question: Interaction | None, option_id: str | None, response: Response | None
) -> Response | None:
    """The one answer that `option_id` and `response` give, checked. `None` if they give none."""
    if option_id:
        if not isinstance(question, SingleChoice):
            instead = f"answer with a `response` of type {question.type}" if question else "send no answer"
            raise invalid("option_id", f"this Action has no single choice to make; {instead}.")
        chosen = Response("single_choice", check_value(question, option_id, "option_id"))
        if response and response != chosen:
            raise invalid("response", "differs from `option_id`; send one of them.")
        return chosen
    return response and check_response(question, response, "response")


def check_response(question: Interaction | None, response: Response, field: str) -> Response:
    if question is None:
        raise invalid(field, "this Action is a notice and takes no answer.")
    if response.type != question.type:
        raise invalid(f"{field}.type", f"must be {question.type}, like the question.")
    if not isinstance(question, Form):
        if response.values is not None:
            raise invalid(f"{field}.values", "is for forms; send `value`.")
        return Response(question.type, check_value(question, response.value, f"{field}.value"))
    if response.values is None or response.value is not None:
        raise invalid(f"{field}.values", "a form is answered with `values` alone, keyed by field id.")
    return Response("form", values=_form_values(question, response.values, f"{field}.values"))


def require_substance(question: Interaction | None, value: Any, field: str) -> None:
    """An empty answer from a person is a slip, unless the question sets its minimum to 0.

    A fallback or a Source's own answer was written on purpose, so `answer_to` does not ask this.
    """
    least = getattr(question, "min_length", getattr(question, "min_selections", None))
    if isinstance(question, Text | MultiChoice) and least != 0 and is_blank(value):
        raise invalid(field, "is required.")


def is_blank(value: Any) -> bool:
    return value is None or value == [] or (isinstance(value, str) and not value.strip())


def _form_values(form: Form, given: dict[str, Any], field: str) -> dict[str, Any]:
    if unknown := given.keys() - {part.id for part in form.fields}:
        raise invalid(f"{field}.{min(unknown)[:60]}", "is not a field of this form.")
    values = {}
    for part in form.fields:
        value = given.get(part.id)
        if part.required and is_blank(value):
            raise invalid(f"{field}.{part.id}", "is required.")
        if value is not None:
            values[part.id] = check_value(part, value, f"{field}.{part.id}")
    return values


def check_value(question: Interaction, value: Any, field: str) -> Any:
    match question:
        case Boolean():
            if not isinstance(value, bool):
                raise invalid(field, "must be true or false.")
        case SingleChoice():
            _require_option(question, value, field)
        case MultiChoice():
            if not isinstance(value, list):
                raise invalid(field, "must be a list of option ids.")
            _require_within(len(value), None, len(question.options), field, " selected", "have")
            for chosen in value:
                _require_option(question, chosen, field)
            if len(set(value)) < len(value):
                raise invalid(field, "names an option twice.")
            least, most = question.min_selections, question.max_selections
            _require_within(len(value), least, most, field, " selected", "have")
        case Text():
            if not isinstance(value, str):
                raise invalid(field, "must be text.")
            longest = MAX_TEXT_LENGTH if question.max_length is None else question.max_length
            _require_within(len(value), question.min_length, longest, field, " characters")
        case WholeNumber() | Rating() | Number():
            return _number(question, value, field)
    return value


def _number(question: WholeNumber | Rating | Number, value: object, field: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise invalid(field, "must be a number.")
    if not isinstance(question, Number):
        if isinstance(value, float) and not value.is_integer():
            raise invalid(field, "must be a whole number.")
        value = int(value)
    _require_within(value, question.min, question.max, field)
    if isinstance(value, int):
        _require_within(value, -MAX_EXACT_INTEGER, MAX_EXACT_INTEGER, field)
    if not isinstance(question, Rating) and question.step:
        start = question.min or 0
        # Through their decimal spelling, since 0.3 is no multiple of 0.1 in binary.
        if (Fraction(str(value)) - Fraction(str(start))) % Fraction(str(question.step)):
            raise invalid(field, f"must go in steps of {question.step} from {start}.")
    return value


def _require_option(question: SingleChoice | MultiChoice, value: Any, field: str) -> None:
    ids = [option.id for option in question.options]
    if value not in ids:
        raise invalid(field, f"must be one of: {', '.join(ids)}.")


def _require_within(
    amount: float, low: float | None, high: float | None, field: str, unit: str = "", verb: str = "be"
) -> None:
    if low is not None and amount < low:
        raise invalid(field, f"must {verb} at least {low}{unit}.")
    if high is not None and amount > high:
        raise invalid(field, f"must {verb} at most {high}{unit}.")
