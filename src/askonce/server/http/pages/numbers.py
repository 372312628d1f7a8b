"""A number as a person writes it: with a decimal point or comma, and perhaps with its thousands marked."""

import re
from decimal import Decimal

from askonce.protocol.errors import invalid

_MAX_LENGTH = 100
_SIGNS = str.maketrans({"\N{MINUS SIGN}": "-", "\N{RIGHT SINGLE QUOTATION MARK}": "'"})
_PLAIN = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d{1,3})?")
_GROUPED = re.compile(r"([-+]?(?!0)\d{1,3}(?P<mark>[.,' ])\d{3}(?:(?P=mark)\d{3})*)((?!(?P=mark))[.,]\d+)?")


def read_number(field: str, typed: str, *, whole: bool = False) -> int | float:
    """What could be read in two ways is refused. Many set their browser to English, so that is no guide."""
    text = " ".join(typed.translate(_SIGNS).split())
    if not text:
        raise invalid(field, "is required.")
    if len(text) > _MAX_LENGTH:
        raise invalid(field, "has more digits than can be kept exactly.")
    plain, grouped = _PLAIN.fullmatch(text), _GROUPED.fullmatch(text)
    if plain and grouped and not grouped[3]:
        raise invalid(field, _doubt(text, grouped["mark"], whole))
    if plain:
        number = Decimal(text.replace(",", "."))
    elif grouped:
        number = Decimal(grouped[1].replace(grouped["mark"], "") + (grouped[3] or "").replace(",", "."))
    else:
        kind, examples = ("whole number", "12") if whole else ("number", "12.5 or 12,5")
        raise invalid(field, f"must be one {kind}, with no unit or words, such as {examples}.")
    if number == number.to_integral_value() and (whole or number.adjusted() < 15):
        return int(number)
    if whole:
        raise invalid(field, "must be a whole number.")
    if Decimal(repr(float(number))) != number:
        raise invalid(field, "has more digits than can be kept exactly.")
    return float(number)


def _doubt(text: str, mark: str, whole: bool) -> str:
    """One mark before three digits."""
    large = text.replace(mark, "")
    if whole:
        return f"must be a whole number. If you mean {large}, write it without “{mark}”."
    either = f"could be read in two ways. Write either {large} or"
    if text.endswith("0"):
        return f"{either} {text.rstrip('0').rstrip(mark)}."
    return f"{either} {text}0, where the added zero shows that it is a fraction."
