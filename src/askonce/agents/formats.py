"""Text that a tool will parse, and the one spelling that stands for all the others in a key. Pure."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Context, Decimal
from ipaddress import ip_address
from posixpath import normpath
from typing import NamedTuple
from uuid import UUID

from msgspec import convert

from askonce.agents.schemas import Schema
from askonce.agents.shapes import takes
from askonce.client.endpoint import plain

# As many digits as a key can hold, so that none is rounded away.
_DIGITS = Context(prec=255)


class Format(NamedTuple):
    read: Callable[[str], object]
    example: str


def _moment(text: str) -> datetime:
    """Without an offset it counts as UTC, since a tool may take it so."""
    moment = convert(text, datetime)
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def _mailbox(text: str) -> str:
    if not re.fullmatch(r'[^\s<>"@]+@[^\s<>"@]+', text):
        raise ValueError(text)
    name, domain = text.lower().split("@")
    return f"{name}@{domain.encode('idna').decode()}"


_UUID = Format(lambda text: convert(text, UUID), "123e4567-e89b-42d3-a456-426614174000")
_ADDRESS = Format(lambda text: str(ip_address(text)), "192.0.2.1 or 2001:db8::1")
FORMATS = {
    **dict.fromkeys(["uuid", *(f"uuid{version}" for version in range(1, 9))], _UUID),
    **dict.fromkeys(["ipv4", "ipv6", "ipvanyaddress"], _ADDRESS),
    **dict.fromkeys(["path", "file-path", "directory-path"], Format(normpath, "a/b")),
    "date": Format(lambda text: convert(text, date), "2030-12-31"),
    "date-time": Format(_moment, "2030-12-31T23:59:00Z"),
    "time": Format(lambda text: _moment(f"2000-01-02T{text}").timetz(), "23:59:00"),
    "duration": Format(lambda text: convert(text, timedelta), "P1DT2H30M"),
    "email": Format(_mailbox, "name@example.com"),
}


def format_of(shape: Schema) -> str:
    """Empty for plain text. The format of a number, such as `int64`, says nothing of spelling."""
    is_number = shape.get("type") in ("integer", "number")
    return "" if is_number else str(shape.get("format") or shape.get("contentMediaType") or "")


def read(shape: Schema, text: str) -> str | None:
    """None if it is not in the shape's format, or that is not one of `FORMATS`."""
    with suppress(KeyError, ValueError, OverflowError):
        return str(plain(FORMATS[format_of(shape)].read(text)))
    return None


def number(value: str | float) -> str | None:
    with suppress(ArithmeticError):
        if (exact := Decimal(str(value))).is_finite():
            return format(exact.normalize(_DIGITS), "f") if exact else "0"
    return None


def spelling(shapes: Sequence[Schema], value: str | float) -> str:
    """Of a value that has one of these shapes."""
    spellings = [read(shape, value) for shape in shapes] if isinstance(value, str) else []
    # Beside whole numbers alone, "1.10" is a version and "12e4567" a commit.
    is_whole = takes(shapes, "integer") and re.fullmatch(r"[-+]?[0-9]+", str(value))
    if not isinstance(value, str) or is_whole or takes(shapes, "number"):
        spellings.append(number(value))
    return next(filter(None, spellings), str(value))


def matches(shape: Schema, text: str) -> bool:
    """By the frameworks' own engine. Python's reads patterns otherwise, and a model's text could stall it."""
    if not isinstance(pattern := shape.get("pattern"), str):
        return True
    with suppress(ImportError):
        from pydantic_core import SchemaError, SchemaValidator

        with suppress(SchemaError):
            return SchemaValidator({"type": "str", "pattern": pattern}).isinstance_python(text)
    return True
