"""Audit entries as JSON Lines, which is exact, and as CSV, which is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec

from askonce.protocol.admin import AuditEntry
from askonce.protocol.interactions import Response
from askonce.protocol.responses import How
from askonce.protocol.text import defuse, reveal
from askonce.server.features.actions.rules.wording import answer_in_words, how_in_words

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
    *("verdict", "vote", "answer_as_sent", "lapsed", "how"),
)
# A longer cell spills into the next row in Excel, where its rest would start a cell of its own.
_MAX_CELL_LENGTH = 16_000
# A spreadsheet set to another separator starts a cell after a semicolon, a tab or a line break too.
_FORMULA = re.compile('(^|[;\t\r\n])(?=[ "]*[-=+@\uff0d\uff1d\uff0b\uff20])')
# What a terminal would obey, or some readers would take for a line break.
_UNRULY = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_encoder = msgspec.json.Encoder()


class Step(NamedTuple):
    """An entry, and what a reader would otherwise have to work out from the others."""

    entry: AuditEntry
    #: On the step that closed an Action.
    verdict: str = ""
    #: On a vote: `counted`, or `voided` by something later.
    vote: str = ""
    #: On the step that approved an Action: why that approval has lapsed since.
    lapsed: str = ""


def json_line(step: Step) -> bytes:
    text = _encoder.encode(step.entry).decode() + "\n"
    return _UNRULY.sub(lambda found: f"\\u{ord(found[0]):04x}", text).encode()


def csv_header() -> bytes:
    """The byte order mark makes Excel read the file as UTF-8."""
    return "\ufeff".encode() + _csv([CSV_COLUMNS])


def csv_row(emails: Mapping[str, str], step: Step) -> bytes:
    """`emails` has each person's address under their id."""
    return _csv([[*map(spreadsheet_text, _row(step, emails))]])


def spreadsheet_text(text: str) -> str:
    """An apostrophe keeps text from being read as a formula."""
    if text.isalnum() and len(text) <= _MAX_CELL_LENGTH:
        return text
    safe = _FORMULA.sub(r"\1'", defuse(text))
    return safe if len(safe) <= _MAX_CELL_LENGTH else safe[: _MAX_CELL_LENGTH - 1] + "…"


def _row(step: Step, emails: Mapping[str, str]) -> list[str]:
    entry = step.entry
    content, actor = entry.content, entry.actor
    details = dict(entry.data)
    if content and entry.type in ("action.created", "action.updated"):
        details |= {"requested_by": content.requested_by or None, "assignee": content.assignee_user_id}
    subject = content and content.subject and content.subject | details.get("amended", {})
    answer = msgspec.convert(details.pop("response", None), Response | None)
    reason = details.pop("reason", None)
    how = msgspec.convert(details.pop("how", None), How | None)
    details.pop("signature", None)  # It can be checked only against exact data, which JSON Lines has.
    details = {
        name: value if name == "user_id" else _with_addresses(value, emails)
        for name, value in details.items()
        if value is not None
    }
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
        *(entry.content_fingerprint, content and content.title, reveal(_text(subject))),
        *(answer_in_words(content.interaction if content else None, answer), reason, details or None),
        *(step.verdict, step.vote, answer and (answer.value if answer.values is None else answer.values)),
        *(step.lapsed, how_in_words(how)),
    )
    return [_text(cell) for cell in cells]


def _with_addresses(value: object, emails: Mapping[str, str]) -> object:
    if isinstance(value, dict):
        return {name: _with_addresses(inner, emails) for name, inner in value.items()}
    if isinstance(value, list):
        return [_with_addresses(inner, emails) for inner in value]
    return emails.get(value, value) if isinstance(value, str) else value


def _text(value: object) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else _encoder.encode(value).decode()


def _csv(rows: Iterable[Sequence[str]]) -> bytes:
    written = io.StringIO()
    csv.writer(written, quoting=csv.QUOTE_ALL).writerows(rows)
    return written.getvalue().encode()
