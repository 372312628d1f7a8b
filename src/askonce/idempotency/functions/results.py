"""Results of functions as bytes: by their types, and never by pickle."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import PurePath
from typing import Any
from uuid import UUID

import msgspec

from askonce.idempotency.runs.foreign import fields_of

# Starts a result that names its own types, because its annotation does not. MessagePack never uses the byte.
_TAGGED = b"\xc1"
_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset, dict)}
_SCALARS = {kind.__name__: kind for kind in (Decimal, UUID, date, datetime, time, timedelta)}


class ResultCodec:
    """For one return annotation."""

    def __init__(self, annotation: Any) -> None:
        self._decode = msgspec.msgpack.Decoder(annotation, dec_hook=_load).decode

    def encode(self, result: Any) -> bytes:
        """Raises unless the result would come back as it is: a replay must not differ from the first call."""
        try:
            return self._checked(_pack(result), result)
        except Exception:
            with suppress(TypeError):
                return self._checked(_TAGGED + msgspec.msgpack.encode(_tag(result)), result)
            raise

    def decode(self, packed: bytes | memoryview) -> Any:
        return _untag(msgspec.msgpack.decode(packed[1:])) if packed[:1] == _TAGGED else self._decode(packed)

    def _checked(self, packed: bytes, result: Any) -> bytes:
        if not _same(self.decode(packed), result):
            raise TypeError(
                f"a {type(result).__name__} would not come back equal; check the return annotation"
            )
        return packed


def _dump(value: Any) -> Any:
    if hasattr(value, "model_dump"):  # Pydantic
        return _with_hidden(value, value.model_dump(mode="json", by_alias=True, round_trip=True))
    if hasattr(value, "get_secret_value"):
        return value.get_secret_value()
    if isinstance(value, PurePath):
        return str(value)
    raise TypeError(f"{type(value).__name__} is not plain data")


_pack: Callable[[Any], bytes] = msgspec.msgpack.Encoder(enc_hook=_dump).encode


def _with_hidden(value: Any, dumped: Any) -> Any:
    """Put back the secrets and excluded fields that a model keeps out of its JSON. Results are sealed."""
    if hasattr(value, "get_secret_value"):
        return value
    if isinstance(dumped, list) and isinstance(value, list | tuple) and len(value) == len(dumped):
        return list(map(_with_hidden, value, dumped))
    if isinstance(dumped, dict) and isinstance(value, Mapping) and len(value) == len(dumped):
        return dict(zip(dumped, map(_with_hidden, value.values(), dumped.values()), strict=True))
    if isinstance(dumped, dict) and hasattr(value, "model_dump"):
        for name, field in type(value).model_fields.items():
            if (key := field.serialization_alias or name) in dumped:
                dumped[key] = _with_hidden(getattr(value, name), dumped[key])
            elif field.exclude:
                dumped[key] = getattr(value, name)
    return dumped


def _load(kind: Any, value: Any) -> Any:
    if hasattr(kind, "model_validate"):
        try:
            return kind.model_validate(value, strict=False)
        except ValueError:  # Pydantic's message quotes the value, and this one is logged.
            raise ValueError(f"{kind.__name__} does not accept it") from None
    if issubclass(kind, PurePath) or hasattr(kind, "get_secret_value"):
        return kind(value)
    raise TypeError(f"{kind.__name__} is not plain data")


def _tag(value: Any) -> Any:
    kind = type(value)
    if value is None or kind in (bool, float, str, bytes):
        return value
    if kind is int:
        return "int", hex(value)  # MessagePack's own end at 64 bits.
    if kind in _COLLECTIONS.values():
        return kind.__name__, list(map(_tag, value.items() if kind is dict else value))
    if kind in _SCALARS.values():
        return kind.__name__, msgspec.to_builtins(value)
    raise TypeError(f"{kind.__name__} needs a return annotation")


def _untag(tagged: Any) -> Any:
    if not isinstance(tagged, list):
        return tagged
    name, content = tagged
    if name in _COLLECTIONS:
        return _COLLECTIONS[name](map(_untag, content))
    return int(content, 16) if name == "int" else msgspec.convert(content, _SCALARS[name])


def _same(restored: Any, value: Any) -> bool:
    """Equal, or different only in NaNs or in which of a model's fields were left to their defaults."""
    if restored == value:
        return True
    if type(restored) is not type(value):
        return False
    if (parts := _parts(value)) is None:
        return bool(restored != restored and value != value)
    others = _parts(restored) or {}
    return parts.keys() == others.keys() and all(_same(others[name], parts[name]) for name in parts)


def _parts(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    return fields_of(value) or None
