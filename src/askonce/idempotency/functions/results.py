"""Results of functions as bytes: by their types, and never by pickle."""

from pathlib import PurePath
from typing import Any

import msgspec


def _dump(value: Any) -> Any:
    if hasattr(value, "model_dump"):  # Pydantic
        return value.model_dump(mode="json", by_alias=True, round_trip=True)
    if isinstance(value, PurePath):
        return str(value)
    raise TypeError(f"{type(value).__name__} is not plain data")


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
