"""From a caller's bytes to typed input, refusing whatever could not be stored and shown exactly as sent."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Iterable
from decimal import Decimal, InvalidOperation
from functools import cache
from itertools import chain
from typing import Any, NoReturn, TypeVar, cast

import msgspec

from askonce.protocol.errors import Refusal, invalid
from askonce.protocol.fields import MAX_INTEGER_DIGITS, MAX_JSON_DEPTH, require_unique

T = TypeVar("T")

# Below these fields the JSON is the caller's own, and a null is data.
_FREE_FORM = frozenset({"subject", "metadata", "value", "values"})
_JSON_KINDS = frozenset({dict, list, str, int, float, bool, type(None)})
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_TOO_MANY_DIGITS = 10**MAX_INTEGER_DIGITS
_SHAPES = bytes.maketrans(b"{123456789", b"[000000000")
_LONG_NUMBER = b"0" * (MAX_INTEGER_DIGITS + 1)
_NULL_OR_ESCAPE = re.compile(rb"null|\\u(?:0000|[dD][89a-fA-F])")
_TOO_DEEP = f"JSON is nested more than {MAX_JSON_DEPTH} levels deep; flatten it, or send it as text."
# msgspec's words for a broken limit, and ours. The first that fits is used.
_PLAIN_WORDS = [
    (r"Expected `str` (of length >= 1|matching regex '\\\\S')", "is blank; give some text"),
    (r"Expected `str` of length <= (\d+)", r"must be at most \1 characters"),
    (r"Expected `str` of length >= (\d+)", r"must be at least \1 characters"),
    (r"Expected `\w+` of length >= 1", "is empty; give at least one"),
    (r"Expected `\w+` of length <= (\d+)", r"must have at most \1 entries"),
    (r"Expected `\w+` >= (.+?)(?:\.0)?", r"must be at least \1"),
    (r"Expected `\w+` <= (.+?)(?:\.0)?", r"must be at most \1"),
    (r"Expected `\w+` > (.+?)(?:\.0)?", r"must be above \1"),
    (r"Invalid enum value (.*)", r"cannot be \1, which is not one of its choices"),
]


def decode_body(body: bytes, kind: type[T]) -> T:
    """Read a JSON body. No body at all counts as `{}`."""
    value = parse_json(body) if body.strip() else {}
    return _typed(value, kind) if _is_plain(body) else convert(value, kind)


def parse_json(body: bytes) -> Any:
    try:
        return _parse(body.removeprefix(BOM_UTF8).decode())
    except RecursionError:
        raise invalid("body", _TOO_DEEP) from None
    except ValueError as error:
        raise invalid("body", f"not usable JSON: {error}.") from None


def decode_query(pairs: Iterable[tuple[str, str]], kind: type[T]) -> T:
    """Read a query string, whose numbers and booleans come as text."""
    try:
        return convert(_unique_keys(list(pairs)), kind, strict=False)
    except ValueError as error:
        raise invalid("query", f"{error}.") from None


def convert(value: Any, kind: type[T], *, strict: bool = True) -> T:
    """Check plain JSON values against `kind`. An explicit null means "not given", except in a PATCH."""
    tidy = _tidy(value, (), free_form=False)
    if isinstance(value, dict):
        tidy |= {name: None for name in _clearable_fields(cast(type, kind)) if value.get(name, ...) is None}
    return _typed(tidy, kind, strict=strict)


def require_storable(field: str, text: str) -> None:
    """SQLite would cut text at a NUL where PostgreSQL fails, and neither can hold half a character."""
    if found := _find_unstorable(text):
        what = "a NUL character" if found[0] == "\x00" else "half of a surrogate pair"
        raise invalid(field, f"holds {what} at position {found.start()}; remove it.")


def _typed(value: Any, kind: type[T], *, strict: bool = True) -> T:
    try:
        return msgspec.convert(value, kind, strict=strict)
    except msgspec.ValidationError as error:
        raise _explain(str(error)) from None


def _is_plain(body: bytes) -> bool:
    """Whether JSON text shows that `_tidy` would neither drop nor refuse anything, as most bodies do.

    A NUL or half a character can only be written as an escape.
    """
    shape = body.translate(_SHAPES)
    return (
        shape.count(b"[") <= MAX_JSON_DEPTH
        and shape.find(_LONG_NUMBER) < 0
        and not _NULL_OR_ESCAPE.search(body)
    )


def _tidy(value: Any, path: tuple[str | int, ...], *, free_form: bool) -> Any:
    if isinstance(value, str):
        if _find_unstorable(value):
            require_storable(_spell(path), value)
        return value
    if not isinstance(value, (dict, list)):
        if isinstance(value, int) and abs(value) >= _TOO_MANY_DIGITS:
            raise invalid(_spell(path), f"has more than {MAX_INTEGER_DIGITS} digits; send it as a string.")
        return value
    if free_form and path[-1:] and path[-1] in _FREE_FORM and _is_sound(value, len(path)):
        return value
    if len(path) >= MAX_JSON_DEPTH:
        raise invalid(_spell(path[:1]), _TOO_DEEP)
    if isinstance(value, list):
        return [_tidy(item, (*path, index), free_form=free_form) for index, item in enumerate(value)]
    _tidy("".join(value), path, free_form=True)
    free_form = free_form or path[-1:] == ("items",)
    return {
        key: _tidy(item, (*path, key), free_form=free_form or key in _FREE_FORM)
        for key, item in value.items()
        if item is not None or free_form or key == "value"
    }


def _is_sound(value: Any, depth: int) -> bool:
    """Whether `_tidy` would find no fault. Level by level is ten times as quick, but cannot say where."""
    level = [value]
    while level:
        kinds = set(map(type, level))
        if not kinds <= _JSON_KINDS or (depth >= MAX_JSON_DEPTH and kinds & {dict, list}):
            return False
        of: dict[type, Any] = {
            kind: [one for one in level if type(one) is kind] if len(kinds) > 1 else level for kind in kinds
        }
        objects = of.get(dict, ())
        if _find_unstorable("".join(chain(of.get(str, ()), chain.from_iterable(objects)))):
            return False
        if int in of and max(map(abs, of[int])) >= _TOO_MANY_DIGITS:
            return False
        level = [*chain.from_iterable(of.get(list, ())), *chain.from_iterable(map(dict.values, objects))]
        depth += 1
    return True


def _find_unstorable(text: str) -> re.Match[str] | None:
    return _UNSTORABLE.search(text) if "\x00" in text or not text.isascii() else None


@cache
def _clearable_fields(kind: type) -> list[str]:
    """Fields in which null differs from absence."""
    described = msgspec.inspect.type_info(kind)
    if not isinstance(described, msgspec.inspect.StructType):
        return []
    unset = {field.name for field in msgspec.structs.fields(kind) if field.default is msgspec.UNSET}
    return [
        field.name
        for field in described.fields
        if field.name in unset and getattr(field.type, "includes_none", False)
    ]


def _spell(path: tuple[str | int, ...]) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step[:60]}" for step in path)
    return "".join(steps).removeprefix(".") or "body"


def _explain(message: str) -> Refusal:
    problem, _, path = message.partition(" - at `$")
    field = path.removesuffix("`").removeprefix(".")
    if named := re.match(r"Object (contains unknown|missing required) field `(.*)`", problem, re.DOTALL):
        field = f"{field}.{named[2][:60]}".removeprefix(".")
        problem = (
            "is required" if named[1] == "missing required" else "is not a field that askonce has; remove it"
        )
    for pattern, words in _PLAIN_WORDS:
        if found := re.fullmatch(pattern, problem, re.DOTALL):
            problem = found.expand(words)
            break
    return invalid(field[:200] or "body", f"{problem[:300]}.")


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Readers disagree on which of two equal keys wins, so a reviewer and a worker could differ."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        require_unique("the key", [key[:60] for key, _ in pairs])
    return fields


def _exact_float(text: str) -> float:
    number = float(text)
    try:
        if text == repr(number) or Decimal(text) in (Decimal(repr(number)), Decimal(f"{number:.17g}")):
            return number
    except InvalidOperation:
        pass
    raise ValueError(f"the number {text[:60]} would be rounded; send it as a string")


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number; send null or a string")


_parse = json.JSONDecoder(
    object_pairs_hook=_unique_keys, parse_float=_exact_float, parse_constant=_no_constant
).decode
