"""A key names a tool's work by its arguments, so that every conversation comes to the same gate. Pure."""

import re
from collections.abc import Iterable
from dataclasses import replace
from string import Formatter
from typing import Any

from askonce.agents.calls import ToolCall
from askonce.agents.schemas import EXACT_IN_A_FLOAT
from askonce.agents.shapes import is_of_kind, of_argument
from askonce.client.endpoint import plain
from askonce.client.fields import Json

_NAME = re.compile(r"(?!\d+$)[^.\[]+")


def names_in(template: str) -> list[str]:
    """Only bare names: a format could fail on what a model sends, or give one value two spellings."""
    parts = [part[1:] for part in Formatter().parse(template) if part[1] is not None]
    if not parts or any(
        not _NAME.fullmatch(name or "") or spec or conversion for name, spec, conversion in parts
    ):
        raise ValueError(f'In `keys`: {template!r} must name arguments plainly, as "refund-{{order}}" does.')
    return [str(name) for name, _, _ in parts]


def as_anywhere(call: ToolCall) -> ToolCall:
    """Without what may differ between two conversations that want the same work."""
    return replace(call, arguments=_whole(plain(dict(call.arguments))), facts={}, remark="")


def unusable(names: Iterable[str], call: ToolCall, subject: Json) -> list[str]:
    """The arguments that cannot name work. A tool may read "07" as 7, though its key would differ."""
    return [
        name
        for name in names
        if not (
            isinstance(value := subject.get(name), str | int | float)
            and "" != str(value) == str(value).strip()
            and any(is_of_kind(shape, value) for shape in of_argument(call.schema, name))
        )
    ]


def _whole(value: Any) -> Any:
    """A model writes 900 one time and 900.0 the next."""
    if isinstance(value, dict):
        return {name: _whole(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_whole(item) for item in value]
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) <= EXACT_IN_A_FLOAT
    return int(value) if is_whole else value
