"""The difference between what a person was reading and what the Action says now."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import takewhile
from operator import eq
from typing import Any

import msgspec
from markupsafe import Markup

from askonce.protocol.content import Content
from askonce.server.features.inbox.rendering.verbatim import json_text, source_text

_CONTEXT_LINES = 2
#: Changes within lines are picked out in this many runs, of up to this many lines.
_MAX_MARKED = 50
_LABELS = {
    "interaction": "question",
    "open_url": "link",
    "on_expire": "answer at the deadline",
    "assignee_user_id": "assignee",
    "expires_at": "deadline",
    "requested_by": "requesters",
    "reviewer_user_ids": "reviewers",
    "approval_option_id": "option that approves",
    "valid_for": "seconds for which an approval is good",
}

#: Unchanged lines, then the lines that went, then the lines that came.
_Run = tuple[list[str], list[str], list[str]]


def label_of(field: str) -> str:
    return _LABELS.get(field, field.replace("_", " "))


def differences(before: Content, after: Content) -> list[tuple[str, Markup]]:
    """A heading and a coloured diff for each part that differs."""
    old, new = _parts(before), _parts(after)
    return [
        (name.capitalize(), _as_html(line_runs(old.get(name, []), new.get(name, []))))
        for name in new | old
        if old.get(name) != new.get(name)
    ]


def in_full(before: str, after: str) -> Markup:
    """With no line left out. An empty text has no lines."""
    old, new = (text.split("\n") if text else [] for text in (before, after))
    return _as_html(line_runs(old, new), may_skip=False)


def of_values(before: Any, after: Any) -> Markup:
    are_texts = isinstance(before, str) and isinstance(after, str)
    old, new = ((value if are_texts else json_text(value)).split("\n") for value in (before, after))
    return _as_html(line_runs(old, new))


def line_runs(old: list[str], new: list[str]) -> list[_Run]:
    """Patience diff, one level deep. It takes n log n on any input, where `difflib` can take n cubed."""
    runs: list[_Run] = []
    same: list[str] = []
    old_at = new_at = 0
    for old_end, new_end in [*_anchors(old, new), (len(old), len(new))]:
        went, came = old[old_at:old_end], new[new_at:new_end]
        start, end = _common_ends(went, came)
        same += went[:start]
        if went != came:
            runs.append((same, went[start : len(went) - end], came[start : len(came) - end]))
            same = went[len(went) - end :]
        same += old[old_end : old_end + 1]
        old_at, new_at = old_end + 1, new_end + 1
    return [*runs, (same, [], [])]


def _anchors(old: list[str], new: list[str]) -> list[tuple[int, int]]:
    """The longest series of lines that each text has once, and both have in the same order."""
    in_old, in_new = Counter(old), Counter(new)
    place = {line: index for index, line in enumerate(new) if in_new[line] == 1 == in_old[line]}
    ends: list[int] = []
    before: dict[int, int | None] = {}
    old_index = {place[line]: index for index, line in enumerate(old) if line in place}
    for index in old_index:
        length = bisect_left(ends, index)
        before[index] = ends[length - 1] if length else None
        ends[length : length + 1] = [index]
    series, last = [], ends[-1] if ends else None
    while last is not None:
        series.append((old_index[last], last))
        last = before[last]
    return series[::-1]


def _common_ends(old: Sequence[str], new: Sequence[str]) -> tuple[int, int]:
    """How many items two sequences share at their start and, of the rest, at their end."""
    start = sum(takewhile(bool, map(eq, old, new)))
    return start, sum(takewhile(bool, map(eq, reversed(old[start:]), reversed(new[start:]))))


def _as_html(runs: list[_Run], *, may_skip: bool = True) -> Markup:
    html = []
    for number, (same, went, came) in enumerate(runs):
        head = _CONTEXT_LINES if number else 0
        tail = _CONTEXT_LINES if went or came else 0
        if may_skip and (skipped := len(same) - head - tail) > 1:
            note = f'<span class="lines hunk">{skipped:,} unchanged lines\n</span>'
            html += [_lines("same", " ", same[:head]), note, _lines("same", " ", same[head + skipped :])]
        else:
            html.append(_lines("same", " ", same))
        if len(went) == len(came) and max(number, len(went)) < _MAX_MARKED:
            html += [*_marked("removed", "-", went, came), *_marked("added", "+", came, went)]
        else:
            html += [_lines("removed", "-", went), _lines("added", "+", came)]
    return Markup("".join(html))


def _lines(kind: str, sign: str, lines: list[str]) -> str:
    if not lines:
        return ""
    text = source_text("".join(f"{sign} {line}\n" for line in lines))
    return f'<span class="lines {kind}">{text}</span>'


def _marked(kind: str, sign: str, lines: list[str], others: list[str]) -> Iterator[str]:
    """With the stretch that differs picked out: one digit of a digest is easy to miss."""
    for line, other in zip(lines, others, strict=True):
        start, end = _common_ends(line, other)
        stop = len(line) - end
        head, middle, tail = map(source_text, (line[:start], line[start:stop], line[stop:]))
        yield f'<span class="lines {kind}">{sign} {head}<mark>{middle}</mark>{tail}\n</span>'


def _parts(content: Content) -> dict[str, list[str]]:
    """Every field that is set, so that one added to `Content` cannot be missed here."""
    fields = msgspec.to_builtins(content, order="deterministic")
    parts = {}
    if "interaction" in fields and fields["interaction"]["label"] == content.title:
        del fields["interaction"]["label"]  # It only repeats the title.
    for field, value in ({"title": None, "priority": content.priority} | fields).items():
        if field != "context":
            parts[label_of(field)] = (value if isinstance(value, str) else json_text(value)).split("\n")
    for number, block in enumerate(fields.get("context", []), 1):
        text = block.pop("content", None)
        heading = json_text(block).split("\n")
        parts[f"context block {number}"] = heading if text is None else [*heading, *text.split("\n")]
    return parts
