"""A subject laid out for reading: a command as a command, and a file edit as a diff.

The names are those that coding agents' tools use. Whatever is not recognised is shown as a plain value, so
every field appears, under its own name.
"""

import shlex
from typing import Any, Literal, NamedTuple, TypeGuard

from markupsafe import Markup

from askonce.protocol.fields import JsonObject
from askonce.server.features.inbox.rendering import changes, verbatim

_COMMANDS = ("command", "cmd")
_PATHS = ("file_path", "path")
_WRITTEN = ("content", "file_text")
_REPLACED = (
    ("old_string", "new_string"),
    ("old_str", "new_str"),
    ("old_text", "new_text"),
    ("oldText", "newText"),
)
_MAX_EDITS = 100


class Part(NamedTuple):
    kind: Literal["values", "code", "diff"]
    #: The fields that it shows, or nothing for plain values.
    heading: str
    shown: JsonObject | Markup


def parts(subject: JsonObject, painter: verbatim.Painter) -> list[Part]:
    """Commands come first, and long texts last, so that no switch ends up below one."""
    rest, commands, diffs = dict(subject), [], []
    for name in _COMMANDS:
        if isinstance(value := rest.get(name), str) and value and value == value.strip():
            commands.append(Part("code", name, painter.command(rest.pop(name), None)))
        elif _is_list_of(value, str):
            heading = f"{name}, as a list of {len(value)}"
            commands.append(Part("code", heading, painter.command(shlex.join(rest.pop(name)), None)))
    if any(isinstance(rest.get(name), str) for name in _PATHS):
        for name in _WRITTEN:
            if isinstance(rest.get(name), str) and rest[name]:
                diffs.append(Part("diff", name, changes.in_full("", rest.pop(name))))
    diffs += _take_replacements(rest, "")
    if _is_list_of(edits := rest.get("edits"), dict) and len(edits) <= _MAX_EDITS:
        copies = [dict(edit) for edit in edits]
        drawn = [_take_replacements(edit, f"edits[{number}]: ") for number, edit in enumerate(copies)]
        if all(drawn):
            del rest["edits"]
            for replacements, others in zip(drawn, copies, strict=True):
                diffs += [*replacements, *_values(others)]
    return [*commands, *_values(rest), *diffs]


def _take_replacements(fields: JsonObject, prefix: str) -> list[Part]:
    return [
        Part("diff", f"{prefix}{old} → {new}", changes.in_full(fields.pop(old), fields.pop(new)))
        for old, new in _REPLACED
        if isinstance(fields.get(old), str)
        and isinstance(fields.get(new), str)
        and fields[old] != fields[new]
    ]


def _values(fields: JsonObject) -> list[Part]:
    return [Part("values", "", fields)] if fields else []


def _is_list_of(value: Any, kind: type) -> TypeGuard[list[Any]]:
    return isinstance(value, list) and bool(value) and all(isinstance(one, kind) for one in value)
