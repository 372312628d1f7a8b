"""Audit entries as JSON Lines, which is exact, and as CSV, which is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

import msgspec

from askonce.protocol.admin import AuditEntry
from askonce.protocol.text import defuse, reveal

CSV_COLUMNS = (
    *("id", "at", "type", "actor_type", "actor_id", "actor", "source_id", "source", "environment"),
    *(
        "action_id",
        "action_version",
        "content_fingerprint",
        "title",
        "subject",
        "answer",
        "reason",
        "details",
    ),
)
# A longer cell spills into the next row in Excel, where its rest would start a cell of its own.
_MAX_CELL_LENGTH = 16_000
# A spreadsheet set to another separator starts a cell after a semicolon, a tab or a line break too.
_FORMULA = re.compile('(^|[;\t\r\n])(?=[ "]*[-=+@\uff0d\uff1d\uff0b\uff20])')
# What a terminal would obey, or some readers would take for a line break.
_UNRULY = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_encoder = msgspec.json.Encoder()


def json_lines(entries: Sequence[AuditEntry]) -> bytes:
    text = _encoder.encode_lines(entries).decode()
    return _UNRULY.sub(lambda found: f"\\u{ord(found[0]):04x}", text).encode()


def csv_header() -> bytes:
    """The byte order mark makes Excel read the file as UTF-8."""
    return "\ufeff".encode() + _csv([CSV_COLUMNS])


def csv_rows(entries: Sequence[AuditEntry]) -> bytes:
    return _csv([*map(spreadsheet_text, _row(entry))] for entry in entries)


def spreadsheet_text(text: str) -> str:
    """An apostrophe keeps text from being read as a formula."""
    if text.isalnum() and len(text) <= _MAX_CELL_LENGTH:
        return text
    safe = _FORMULA.sub(r"\1'", defuse(text))
    return safe if len(safe) <= _MAX_CELL_LENGTH else safe[: _MAX_CELL_LENGTH - 1] + "…"


def _row(entry: AuditEntry) -> list[str]:
    content, actor = entry.content, entry.actor
    details = {name: value for name, value in entry.data.items() if value is not None}
    response = details.pop("response", {})
    answer = response.get("value", response.get("values"))
    reason = details.pop("reason", None)
    cells = (
        *(
            entry.id,
            entry.at.isoformat(timespec="milliseconds"),
            entry.type,
            actor.type,
            actor.id,
            actor.name,
        ),
        *(entry.source_id, entry.source_name, entry.environment, entry.action_id, entry.action_version),
        *(entry.content_fingerprint, content and content.title, reveal(_text(content and content.subject))),
        *(answer, reason, details or None),
    )
    return [_text(cell) for cell in cells]


def _text(value: object) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else _encoder.encode(value).decode()


def _csv(rows: Iterable[Sequence[str]]) -> bytes:
    written = io.StringIO()
    csv.writer(written, quoting=csv.QUOTE_ALL).writerows(rows)
    return written.getvalue().encode()
