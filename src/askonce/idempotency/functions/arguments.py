"""Compares the arguments of two calls, in any two processes: arguments that differ never compare equal.

The fingerprint is of their JSON. The variant is of all that JSON hides: types, secrets, excluded fields.
"""

import math
from collections.abc import Callable, Mapping
from hashlib import sha256
from pathlib import PurePath
from typing import Any

import msgspec

from askonce.idempotency.runs.foreign import fields_of, is_a, loaded
from askonce.idempotency.runs.sealing import Hasher

_AS_IN_JSON = frozenset({str, int, bool, type(None)})


def hash_arguments(arguments: dict[str, Any]) -> tuple[Hasher, str]:
    """The fingerprint and the variant. The order of keywords, dicts and sets makes no difference."""
    request, hidden = sha256(), []
    for name in sorted(arguments):
        try:
            request.update(msgspec.json.encode((name, _as_json(arguments[name], _plain))))
            hidden.append(_hidden(arguments[name]))
        except TypeError as error:
            raise TypeError(
                f"The argument {name!r} cannot be compared between calls: {error}. "
                f"If it is no part of the request, pass ignore=[{name!r}]."
            ) from None
    variant = request.copy()  # So a secret in it cannot be guessed apart from the other arguments.
    variant.update(msgspec.json.encode(hidden))
    return request, variant.hexdigest()[:32]


def _as_json(value: Any, hook: Callable[[Any], Any]) -> Any:
    return msgspec.to_builtins(value, str_keys=True, order="sorted", enc_hook=hook, builtin_types=[bytes])


def _plain(value: Any) -> Any:
    if isinstance(value, type):
        return value.__qualname__
    if hasattr(value, "model_dump"):  # Pydantic's own JSON lists a set in an order that differs by process.
        return _as_json(value.model_dump(), loaded("pydantic_core.to_jsonable_python"))
    if isinstance(value, PurePath):
        return str(value)
    if hasattr(value, "get_secret_value"):
        return None
    if is_a(value, "celery.app.task.Task"):  # The `self` of a bound task.
        return type(value).__qualname__
    raise TypeError(f"{type(value).__name__} is not plain data")


def _hidden(value: Any) -> Any:
    """What tells `value` from others with the same JSON. A tuple is a list, as a queue would make it."""
    kind = type(value)
    if kind in _AS_IN_JSON:
        return None
    if kind is float:
        return None if math.isfinite(value) else repr(value)
    if kind is list or kind is tuple:
        return [_hidden(item) for item in value]
    if isinstance(value, Mapping):
        return sorted(msgspec.json.encode((_whole(key), _hidden(item))) for key, item in value.items())
    if isinstance(value, set | frozenset):
        return "set", sorted(msgspec.json.encode(_whole(item)) for item in value)
    if isinstance(value, type):
        return "class", value.__qualname__  # Older msgspecs write a dataclass itself as an instance.
    if hasattr(value, "get_secret_value"):
        return "secret", _whole(value.get_secret_value())
    if hasattr(value, "model_dump"):  # Its JSON is whatever its serializers and exclusions leave.
        fields = fields_of(value)
        return kind.__name__, {name: _whole(fields[name]) for name in sorted(fields)}
    parts = value if isinstance(value, list | tuple) else fields_of(value).values()
    return kind.__name__, [_hidden(part) for part in parts]


def _whole(value: Any) -> Any:
    return _as_json(value, _plain_in_a_model), _hidden(value)


def _plain_in_a_model(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return None  # `_hidden` has all of it.
    try:
        return _plain(value)
    except TypeError:
        to_json = loaded("pydantic_core.to_jsonable_python")  # It knows URLs, addresses and the like.
        try:
            return to_json(value)
        except (TypeError, ValueError):
            raise TypeError(f"{type(value).__name__} is not plain data") from None
