"""Arguments and results of functions as bytes: by their types, and never by pickle."""

import sys
from collections.abc import Callable
from hashlib import sha256
from pathlib import PurePath
from typing import Any

import msgspec


def _dump(value: Any) -> Any:
    if hasattr(value, "model_dump"):  # Pydantic
        return value.model_dump(mode="json", by_alias=True, round_trip=True)
    if isinstance(value, PurePath):
        return str(value)
    raise TypeError(f"{type(value).__name__} is not plain data")


def _dump_in_order(value: Any) -> Any:
    """Pydantic's JSON lists a set in an order that differs between processes."""
    if not hasattr(value, "model_dump"):
        return _dump(value)
    return _in_order(value.model_dump(), sys.modules["pydantic_core"].to_jsonable_python)


def _in_order(value: Any, hook: Callable[[Any], Any]) -> Any:
    return msgspec.to_builtins(value, str_keys=True, order="sorted", enc_hook=hook, builtin_types=[bytes])


def _load(kind: Any, value: Any) -> Any:
    if hasattr(kind, "model_validate"):
        try:
            return kind.model_validate(value, strict=False)
        except ValueError:  # Pydantic's message quotes the value, and this one is logged.
            raise ValueError(f"{kind.__name__} does not accept it") from None
    if issubclass(kind, PurePath):
        return kind(value)
    raise TypeError(f"{kind.__name__} is not plain data")


_pack = msgspec.msgpack.Encoder(enc_hook=_dump).encode


def fingerprint(arguments: dict[str, Any]) -> str:
    """The same for equal arguments, whatever the order of keywords, dicts and sets."""
    hashed = sha256()
    for name in sorted(arguments):
        try:
            hashed.update(msgspec.json.encode((name, _in_order(arguments[name], _dump_in_order))))
        except TypeError as error:
            raise TypeError(
                f"The argument {name!r} cannot be compared between calls: {error}. "
                f"If it is no part of the request, pass ignore=[{name!r}]."
            ) from None
    return hashed.hexdigest()


class ResultCodec:
    """For one return annotation."""

    def __init__(self, annotation: Any) -> None:
        self.decode = msgspec.msgpack.Decoder(annotation, dec_hook=_load).decode

    def encode(self, result: Any) -> bytes:
        """Raises unless the result would come back as it is: a replay must not differ from the first call."""
        packed = _pack(result)
        restored = self.decode(packed)
        if restored != result and repr(restored) != repr(result):  # NaN is not equal to itself.
            raise TypeError(
                f"a {type(result).__name__} would not come back equal; check the return annotation"
            )
        return packed
