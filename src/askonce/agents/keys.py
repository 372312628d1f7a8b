"""A key names a tool's work by its arguments, so that every conversation comes to the same gate. Pure."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from string import Formatter
from typing import Any

from askonce.agents.calls import ToolCall
from askonce.agents.defaults import completed
from askonce.agents.formats import FORMATS, format_of, matches, number, read, spelling
from askonce.agents.schemas import EXACT_IN_A_FLOAT, Schema, not_taken
from askonce.agents.shapes import Shapes, TooIntricate, fits, is_of_kind, of_argument, steps_for
from askonce.client.endpoint import plain

_NAME = re.compile(r"(?!\d+$)[^.\[]+")


def names_in(template: str) -> list[str]:
    """Only bare names: a format could fail on what a model sends, or give one value two spellings."""
    parts = [part[1:] for part in Formatter().parse(template) if part[1] is not None]
    if not parts or any(
        not _NAME.fullmatch(name or "") or spec or conversion for name, spec, conversion in parts
    ):
        raise ValueError(f'In `keys`: {template!r} must name arguments plainly, as "refund-{{order}}" does.')
    return [str(name) for name, _, _ in parts]


def unknown_formats(named: Mapping[str, Iterable[str]], schemas: Mapping[str, Schema]) -> Iterator[str]:
    for tool, names in named.items():
        for name in names:
            found = set(map(format_of, of_argument(schemas.get(tool, {}), name)))
            for unknown in sorted(found - {"", *FORMATS}):
                yield (
                    f"In `keys`: {name} of {tool} has the format {unknown!r}, so two spellings of it might "
                    "do the work twice. Name the work by another argument, or take this one as plain text."
                )


def as_anywhere(call: ToolCall) -> ToolCall:
    """Without what may differ between two conversations that want the same work."""
    full = completed(call.schema, plain(dict(call.arguments))).arguments
    return replace(call, arguments=_whole(full), facts={}, remark="")


def work_key(template: str, names: Iterable[str], call: ToolCall) -> str:
    """Of a call that has been through `as_anywhere`."""
    values = {name: spelling(of_argument(call.schema, name), call.arguments[name]) for name in names}
    return template.format_map(values)


def unusable(names: Iterable[str], call: ToolCall) -> list[str]:
    """The arguments that cannot name work, in a call that has been through `as_anywhere`."""
    return [
        name
        for name in names
        if not (
            isinstance(value := call.arguments.get(name), str | int | float)
            and "" != str(value) == str(value).strip()
            and any(is_of_kind(shape, value) for shape in of_argument(call.schema, name))
        )
    ]


def misfits(call: ToolCall) -> Iterator[str]:
    """What the tool would refuse. Once asked about, that would bar the corrected call from the work."""
    arguments = _whole(plain(dict(call.arguments)))
    shapes = Shapes(call.schema, steps_for(arguments))
    with suppress(TooIntricate, RecursionError):
        whole = shapes.of(dict(call.schema))
        for name, value in arguments.items():
            yield from _misfits(shapes, shapes.within(whole, name), value, name)


def _misfits(shapes: Shapes, choices: Sequence[Schema], value: object, path: str) -> list[str]:
    """The places, in this value or within it, that fit none of their shapes."""
    if isinstance(value, str) and _is_read_as_a_decimal(choices, value):
        value = float(number(value) or "nan")
    if not (fitting := [shape for shape in choices if _fits(shape, value)]):
        examples = [FORMATS[name].example for name in map(format_of, choices) if name in FORMATS]
        return [f"{path} (written like {examples[0]})" if examples else path]
    parts: Mapping[Any, object] = (
        value if isinstance(value, dict) else dict(enumerate(value)) if isinstance(value, list) else {}
    )

    def within(shape: Schema) -> Iterator[str]:
        for place, part in parts.items():
            yield from _misfits(shapes, shapes.within([shape], place), part, f"{path}.{place}")

    return min((list(within(shape)) for shape in fitting), key=len)


def _fits(shape: Schema, value: object) -> bool:
    if isinstance(value, str):
        is_readable = format_of(shape) not in FORMATS or read(shape, value) is not None
        return is_readable and fits(shape, value) and matches(shape, value)
    if isinstance(value, dict) and shape.get("additionalProperties") is False and not_taken("", shape, value):
        return False
    return fits(shape, value)


def _is_read_as_a_decimal(choices: Sequence[Schema], text: str) -> bool:
    """Pydantic describes a `Decimal` only as a number or any text."""
    others = [shape for shape in choices if shape.keys() & {"enum", "const", "format"}]
    kinds = [shape.get("type") for shape in choices if shape not in others]
    is_decimal = kinds in (["number", "string"], ["number", "string", "null"])
    return is_decimal and not any(_fits(shape, text) for shape in others)


def _whole(value: Any) -> Any:
    """A model writes 900 one time and 900.0 the next."""
    if isinstance(value, dict):
        return {name: _whole(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_whole(item) for item in value]
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) <= EXACT_IN_A_FLOAT
    return int(value) if is_whole else value
