"""How a client reads what a server sent, though that server may be newer than the client.

Each wire type is declared once. The server holds a request to all that its type says (see `decoding`). A
client holds an answer only to its shape:

- a field that the type lacks is dropped;
- a `Literal` takes any value of its kind, and no limit applies;
- a block, a question or another part that this version cannot make sense of becomes an `Unknown`.

So whoever acts on a state must test for the one that permits it, never for the ones that forbid it.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import Any, TypeVar, get_origin

import msgspec
from msgspec import ValidationError, inspect

T = TypeVar("T")

_SCALARS: dict[type[inspect.Type], tuple[type, ...]] = {
    inspect.NoneType: (type(None),),
    inspect.BoolType: (bool,),
    inspect.IntType: (int,),
    inspect.FloatType: (int, float),
    inspect.StrType: (str,),
}
_describe: Callable[[Any], inspect.Type] = cache(inspect.type_info)


class Unknown(dict[str, Any]):
    """A part of an answer, as it was sent. Its keys are also attributes, which are None if it lacks them."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self.get(name)


def read_json(body: bytes | str, kind: type[T]) -> T:
    """Raises `msgspec.DecodeError` or `ValueError` if `body` is not JSON of that shape."""
    try:
        # An answer with nothing new in it gives the same result this way, some 25 times as fast.
        with suppress(ValidationError):
            return msgspec.json.decode(body, type=kind)
        return read(msgspec.json.decode(body), kind)
    except RecursionError:
        raise ValidationError("the JSON is nested too deeply") from None


def read(value: Any, kind: type[T]) -> T:
    """`read_json`, for JSON that is already parsed."""
    found: T = _read(value, _describe(kind), "$")
    return found


def _read(value: Any, kind: inspect.Type, path: str) -> Any:
    match kind, value:
        case inspect.AnyType(), _:
            return value
        case inspect.Metadata(type=inner), _:
            return _read(value, inner, path)
        case inspect.LiteralType(values=known), _ if type(value) in map(type, known):
            # The type's own object, since msgspec tells by identity that a field is at its default.
            return next((one for one in known if one == value), value)
        case inspect.DateTimeType(), str():
            with suppress(ValidationError):
                return msgspec.convert(value, datetime)
        case inspect.ListType(item_type=inner), list():
            return [_read(item, inner, f"{path}[{index}]") for index, item in enumerate(value)]
        case inspect.DictType(value_type=inner), dict():
            return {name: _read(item, inner, f"{path}.{name}") for name, item in value.items()}
        case inspect.StructType() as struct, dict():
            return _variant(value, [struct], path) if struct.tag_field else _struct(value, struct, path)
        case inspect.UnionType(types=options), dict():
            if tagged := [one for one in options if isinstance(one, inspect.StructType) and one.tag_field]:
                return _variant(value, tagged, path)
            return _first(value, options, path)
        case inspect.UnionType(types=options), _:
            return _first(value, options, path)
        case _ if type(value) in _SCALARS.get(type(kind), ()):
            return value
    raise ValidationError(f"`{path}` has a value of another type")


def _first(value: Any, options: Sequence[inspect.Type], path: str) -> Any:
    """The error is that of the first option, which in `X | None` is the one that says most."""
    errors = []
    for option in options:
        try:
            return _read(value, option, path)
        except ValidationError as error:
            errors.append(error)
    raise errors[0]


def _variant(value: dict[str, Any], options: Sequence[inspect.StructType], path: str) -> Any:
    for option in options:
        if value.get(option.tag_field or "") == option.tag:
            with suppress(ValidationError):
                return _struct(value, option, path)
    return Unknown(value)


def _struct(value: dict[str, Any], kind: inspect.StructType, path: str) -> Any:
    fields = {}
    for field in kind.fields:
        if field.encode_name in value:
            fields[field.name] = _read(value[field.encode_name], field.type, f"{path}.{field.encode_name}")
        elif field.required:
            raise ValidationError(f"`{path}.{field.encode_name}` is missing")
    try:
        return (get_origin(kind.cls) or kind.cls)(**fields)
    except (ValueError, TypeError):  # It breaks a rule for requests, which the server has relaxed.
        return Unknown(value)
