"""What a write answers."""

from typing import Generic, Self, TypeVar

import msgspec
from msgspec import Struct

T = TypeVar("T")
Read = TypeVar("Read")
_encode = msgspec.json.Encoder().encode


class Reply(Struct, Generic[T], frozen=True):
    """Already encoded, since a replay must give the very same bytes."""

    status: int
    data: bytes
    #: The record that it tells of, which retention spares for as long as a key replays this.
    subject_id: str | None = None
    replayed: bool = False

    @classmethod
    def of(cls, value: T, status: int = 200, *, about: str | None = None) -> Self:
        return cls(status, _encode(value), about)

    def read(self, kind: type[Read]) -> Read:
        """An earlier version may have stored it, so `kind` should require no more than the reader needs."""
        return msgspec.json.decode(self.data, type=kind)
