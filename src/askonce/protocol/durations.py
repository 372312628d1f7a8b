"""Lengths of time as people write them."""

import re
from datetime import timedelta

Duration = float | timedelta

_UNIT_SECONDS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1}
# Three digits after a comma may be thousands.
_AMOUNT = r"\d{1,10}(?:\.\d+|,\d{1,2})?"
_PART = rf"({_AMOUNT}) ?(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?) ?"


def in_seconds(duration: Duration) -> float:
    return duration.total_seconds() if isinstance(duration, timedelta) else duration


def read_duration(text: str) -> float | None:
    """The seconds in `90s`, `1h30m` or `2 days`, or `None` if it is no such thing."""
    text = text.strip().lower()
    if not re.fullmatch(f"(?:{_PART})+", text):
        return None
    parts = re.findall(_PART, text)
    return sum(float(amount.replace(",", ".")) * _UNIT_SECONDS[unit[0]] for amount, unit in parts)


def spell_duration(seconds: int) -> str:
    """Exactly, and so that it reads back."""
    parts = []
    for unit in "dhms":
        count, seconds = divmod(seconds, _UNIT_SECONDS[unit])
        parts += [f"{count}{unit}"] * bool(count)
    return " ".join(parts) or "0s"
