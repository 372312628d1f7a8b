"""A JSON Schema, read as the shapes that a value may have. Pure.

A shape is a schema with its `$ref` and `allOf` merged in, and one branch of each `anyOf` and `oneOf`. This is
no validator: tools coerce what they are given, so few shapes can be ruled out.
"""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from itertools import product
from math import inf, prod
from typing import Any
from urllib.parse import unquote

from askonce.agents.schemas import Schema, lacking, properties

#: Of a value about which nothing is known.
ANYTHING: Schema = {}
#: For reading a schema.
STEPS = 50_000
# A long call takes more steps to read.
_STEPS_PER_CHARACTER = 20

_BOUNDS = {
    "minimum": operator.ge,
    "maximum": operator.le,
    "exclusiveMinimum": operator.gt,
    "exclusiveMaximum": operator.lt,
}
_TYPES = {
    dict: ("object",),
    list: ("array",),
    str: ("string",),
    bool: ("boolean",),
    int: ("integer", "number"),
    float: ("number",),
    type(None): ("null",),
}


class TooIntricate(Exception):
    """Unions multiply, and so do references, so a short schema can take for ever to read."""


class Shapes:
    def __init__(self, root: Schema, most_steps: int) -> None:
        self._root = root
        self._steps_left = most_steps
        #: By a schema's identity. The schema is kept, so that no other takes its place.
        self._known: dict[int, tuple[Schema, list[Schema]]] = {}

    def of(self, schema: object) -> list[Schema]:
        self._spend(1)
        if not isinstance(schema, dict):
            return [ANYTHING]
        if id(schema) not in self._known:
            self._known[id(schema)] = schema, [ANYTHING]  # For one that is defined as itself.
            self._known[id(schema)] = schema, self._expanded(schema)
        return self._known[id(schema)][1]

    def within(self, shapes: Iterable[Schema], place: str | int) -> list[Schema]:
        """Those of an object's field, or of a list's item."""
        found = [inner for shape in shapes for inner in self.of(_part(shape, place))]
        self._spend(len(found))
        # Each once, or those of a recursive union would double at every level.
        return list({id(inner): inner for inner in found}.values())

    def likely(self, shapes: Sequence[Schema], value: dict[str, Any] | list[Any]) -> Sequence[Schema]:
        """Those that a tool might read this value as: by its type, its tags, and the fields that it has."""
        shapes = [shape for shape in shapes if is_of_kind(shape, value)]
        if len(shapes) > 1 and isinstance(value, dict):
            shapes = [shape for shape in shapes if self._has_tags(shape, value)] or shapes
            shapes = [shape for shape in shapes if not lacking(shape, value)] or shapes
        return shapes

    def _spend(self, steps: int) -> None:
        self._steps_left -= steps
        if self._steps_left < 0:
            raise TooIntricate

    def _has_tags(self, shape: Schema, value: dict[str, Any]) -> bool:
        return all(
            any(_is_a_choice(inner, item) for inner in self.within([shape], name))
            for name, item in value.items()
            if isinstance(item, str)
        )

    def _expanded(self, schema: Schema) -> list[Schema]:
        parts = [self.of(one) for one in _listed(schema, "allOf")]
        if isinstance(reference := schema.get("$ref"), str):
            parts.append(self.of(self._target(reference)))
        for word in ("anyOf", "oneOf"):
            if branches := _listed(schema, word):
                parts.append([shape for one in branches for shape in self.of(one)])
        own = {word: said for word, said in schema.items() if word not in ("$ref", "allOf", "anyOf", "oneOf")}
        self._spend(prod(map(len, parts)))
        return [reduce(_merged, one) for one in product(*parts, [own])]

    def _target(self, reference: str) -> object:
        """Only within the schema: nothing is fetched."""
        start, *steps = unquote(reference).split("/")
        found: Any = self._root
        with suppress(LookupError, TypeError, ValueError):
            for step in steps:
                name = step.replace("~1", "/").replace("~0", "~")
                found = found[int(name) if isinstance(found, list) else name]
            return found if start == "#" else None
        return None


def steps_for(arguments: Mapping[str, Any]) -> int:
    return STEPS + _STEPS_PER_CHARACTER * len(repr(arguments))


def of_argument(schema: Schema, name: str) -> list[Schema]:
    """The shapes of one of a tool's arguments. There are none if its schema cannot be read."""
    shapes = Shapes(schema, STEPS)
    try:
        return shapes.within(shapes.of(dict(schema)), name)
    except (TooIntricate, RecursionError):
        return []


def takes_fractions(schema: Schema, name: str) -> bool:
    return takes(of_argument(schema, name), "number")


def takes(shapes: Iterable[Schema], type_name: str) -> bool:
    return any(type_name in _types(shape) for shape in shapes)


def is_of_kind(shape: Schema, value: object) -> bool:
    """By `type`, `enum` and `const`."""
    types = _types(shape)
    has_type = any(name in types or types == [None] for name in _TYPES.get(type(value), ()))
    return has_type and _is_a_choice(shape, value)


def fits(shape: Schema, value: object) -> bool:
    """By kind, bounds and required fields, without looking within."""
    if not is_of_kind(shape, value):
        return False
    if isinstance(value, int | float):
        return _is_within(value, shape, _BOUNDS) and abs(value) < inf
    if isinstance(value, str | list):
        unit = "Length" if isinstance(value, str) else "Items"
        return _is_within(len(value), shape, {f"min{unit}": operator.ge, f"max{unit}": operator.le})
    return not (isinstance(value, dict) and lacking(shape, value))


def _is_within(number: float, shape: Schema, bounds: Mapping[str, Callable[[Any, Any], Any]]) -> bool:
    stated = ((holds, shape.get(word)) for word, holds in bounds.items())
    return all(holds(number, bound) for holds, bound in stated if isinstance(bound, int | float))


def _types(shape: Schema) -> list[Any]:
    return _listed(shape, "type") or [shape.get("type")]


def _is_a_choice(shape: Schema, value: object) -> bool:
    return shape.get("const", value) == value and value in (_listed(shape, "enum") or [value])


def _part(shape: Schema, place: str | int) -> object:
    if isinstance(place, str):
        others = None if "patternProperties" in shape else shape.get("additionalProperties")
        return properties(shape).get(place, others)
    leading = _listed(shape, "prefixItems") or _listed(shape, "items")
    return leading[place] if place < len(leading) else shape.get("items")


def _merged(one: Schema, other: Schema) -> Schema:
    both = {**one, **other}
    if (first := properties(one)) and (second := properties(other)):
        shared = {name: {"allOf": [first[name], second[name]]} for name in first if name in second}
        both["properties"] = {**first, **second, **shared}
    if required := _listed(one, "required"):
        both["required"] = required + [name for name in _listed(other, "required") if name not in required]
    return both


def _listed(schema: Schema, word: str) -> list[Any]:
    return found if isinstance(found := schema.get(word), list) else []
