"""Arguments and results of functions as bytes: by their types, and never by pickle."""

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


def _load(kind: Any, value: Any) -> Any:
    if hasattr(kind, "model_validate"):
        return kind.model_validate(value, strict=False)
    if issubclass(kind, PurePath):
        return kind(value)
    raise TypeError(f"{kind.__name__} is not plain data")


_canonical = msgspec.json.Encoder(enc_hook=_dump, order="sorted").encode
_pack = msgspec.msgpack.Encoder(enc_hook=_dump).encode


def fingerprint(arguments: dict[str, Any]) -> str:
    """The same for equal arguments, whatever the order of keywords, dicts and sets."""
    hashed = sha256()
    for name in sorted(arguments):
        try:
            hashed.update(b"%b=%b\n" % (name.encode(), _canonical(arguments[name])))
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
