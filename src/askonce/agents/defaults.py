"""Fills in the defaults of the arguments that a model left out. Pure.

The call is then asked about, and run, as if the model had given them. So what runs is what was reviewed, even
where a schema misstates its tool's default. Where a value is not certain, or giving it is not the same as
leaving it out, the argument stays out: to a rule it is missing, and the reviewer is told its name.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from askonce.agents.schemas import Schema, properties
from askonce.agents.shapes import Shapes, TooIntricate, fits, steps_for

# A request that is any deeper is refused.
_DEEPEST = 32
_UNREAD = "any defaults, since its schema is too intricate to read"
# What Pydantic writes in place of a secret.
_MASK = "**********"
# Such a default is the program's own, and must not reach a page or the audit log.
_CREDENTIAL = (
    r"(pass(word|wd|phrase)|pwd|secret|token|credential|auth(orization)?|cookie"
    r"|(api|access|secret|private|signing|encryption).?key)s?"
)
_NAMES_CREDENTIAL = re.compile(rf"{_CREDENTIAL}$", re.IGNORECASE)
# In a connection string, a query, a header, or before a URL's host.
_HOLDS_CREDENTIAL = re.compile(rf"""{_CREDENTIAL}["']?\s*[=:]|^bearer\s|://[^/\s@]+@""", re.IGNORECASE)


class Completed(NamedTuple):
    arguments: dict[str, Any]
    #: What is still left to the tool, such as `since` or `lines[].note`.
    left_out: list[str]


def completed(schema: Schema, arguments: Mapping[str, Any]) -> Completed:
    try:
        filler = _Filler(Shapes(schema, steps_for(arguments)))
        full = filler.fill(dict(arguments), filler.shapes.of(dict(schema)), ())
    except (TooIntricate, RecursionError):
        return Completed(dict(arguments), [_UNREAD])
    return Completed(full, sorted(filler.left_out))


class _Filler:
    def __init__(self, shapes: Shapes) -> None:
        self.shapes = shapes
        self.left_out: set[str] = set()
        #: The defaults being filled in now, by identity. In a recursive schema, one may call for itself.
        self._open: set[int] = set()

    def fill(self, value: Any, shapes: Sequence[Schema], path: tuple[str, ...]) -> Any:
        if not isinstance(value, dict | list) or len(path) > _DEEPEST:
            return value
        if not any(shapes := self.shapes.likely(shapes, value)):
            return value
        within = self.shapes.within
        if isinstance(value, list):
            return [self.fill(item, within(shapes, at), (*path, "[]")) for at, item in enumerate(value)]
        full = {
            name: self.fill(item, within(shapes, name), (*path, f".{name}")) for name, item in value.items()
        }
        for name in dict.fromkeys(
            name for shape in shapes for name in properties(shape) if name not in value
        ):
            inner, place = within(shapes, name), (*path, f".{name}")
            default = _agreed_default(inner)
            # A null is no value, and many tools take one that is given to mean "erase this".
            if default is None or id(default) in self._open or not self._can_give(default, inner, name):
                self.left_out.add("".join(place).removeprefix("."))
            else:
                self._open.add(id(default))
                full[name] = self.fill(default, inner, place)
                self._open.remove(id(default))
        return full

    def _can_give(self, value: object, shapes: Sequence[Schema], name: str) -> bool:
        """Tools check what they are given and not their defaults, so `Field(0, gt=0)` would fail."""
        if _is_secret(value, shapes, name) or (isinstance(value, str) and "\0" in value):
            return False
        if not (shapes := [shape for shape in shapes if fits(shape, value)]):
            return False
        if value == "" and all("pattern" in shape or "format" in shape for shape in shapes):
            return False
        within = self.shapes.within
        if isinstance(value, list):
            return all(self._can_give(item, within(shapes, at), name) for at, item in enumerate(value))
        if isinstance(value, dict):
            return all(self._can_give(item, within(shapes, key), str(key)) for key, item in value.items())
        return True


def _is_secret(value: object, shapes: Sequence[Schema], name: str) -> bool:
    if not value or value is True:
        return False
    if any(shape.get("format") == "password" or shape.get("writeOnly") for shape in shapes):
        return True
    if isinstance(value, str) and (value == _MASK or _HOLDS_CREDENTIAL.search(value)):
        return True
    # A number under such a name is a count, as `max_tokens` is.
    return isinstance(value, str | list | dict) and bool(_NAMES_CREDENTIAL.search(name))


def _agreed_default(shapes: Sequence[Schema]) -> object:
    first, *others = (shape.get("default") for shape in shapes)
    return first if all(type(other) is type(first) and other == first for other in others) else None
