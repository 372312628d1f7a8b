"""A number as a person writes it: with a decimal point or comma, and perhaps with its thousands marked."""

import re
from decimal import Decimal

from askonce.protocol.errors import invalid

_MAX_LENGTH = 100
_SIGNS = str.maketrans({"\N{MINUS SIGN}": "-", "\N{RIGHT SINGLE QUOTATION MARK}": "'"})
_PLAIN = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d{1,3})?")
_GROUPED = re.compile(r"([-+]?(?!0)\d{1,3}(?P<mark>[.,' ])\d{3}(?:(?P=mark)\d{3})*)((?!(?P=mark))[.,]\d+)?")
# Languages whose writers never mark thousands with a point.
_DECIMAL_POINT = re.compile(r"$|\*|(en|ja|zh|ko|he|hi|th)\b", re.IGNORECASE)


def read_number(field: str, typed: str, *, whole: bool = False, languages: str = "") -> int | float:
    """`languages` is the browser's Accept-Language. What could be read in two ways is refused."""
    text = " ".join(typed.translate(_SIGNS).split())
    if not text:
        raise invalid(field, "is required.")
    if len(text) > _MAX_LENGTH:
        raise invalid(field, "has more digits than can be kept exactly.")
    plain, grouped = _PLAIN.fullmatch(text), _GROUPED.fullmatch(text)
    if plain and grouped and not grouped[3]:
        _require_decimal_point(field, text, grouped["mark"], whole, languages)
    if plain:
        number = Decimal(text.replace(",", "."))
    elif grouped:
        number = Decimal(grouped[1].replace(grouped["mark"], "") + (grouped[3] or "").replace(",", "."))
    else:
        example = "whole number, in digits, such as 12" if whole else "number, in digits, such as 12 or 12.5"
        raise invalid(field, f"must be one {example}.")
    if number == number.to_integral_value() and (whole or number.adjusted() < 15):
        return int(number)
    if whole:
        raise invalid(field, "must be a whole number.")
    if Decimal(repr(float(number))) != number:
        raise invalid(field, "has more digits than can be kept exactly.")
    return float(number)


def _require_decimal_point(field: str, text: str, mark: str, whole: bool, languages: str) -> None:
    """One mark before three digits. `3.141` is a fraction in English, but `1.500` is doubtful anywhere."""
    if mark == "." and not whole and not text.endswith("0") and _DECIMAL_POINT.match(languages):
        return
    large = text.replace(mark, "")
    if whole:
        raise invalid(field, f"could be a fraction or {large}. Write it without “{mark}”.")
    small = text.rstrip("0").rstrip(mark) if text.endswith("0") else f"{text}0"
    raise invalid(field, f"could be read in two ways. Write either {large} or {small}.")
