"""What the rules may ask about the world as it is now. A commit and a read's `Lookups` both answer."""

from collections.abc import Sequence
from typing import Protocol

from askonce.server.core.callers import Person, Source


class Present(Protocol):
    @property
    def now_ms(self) -> int: ...

    def source(self, source_id: str) -> Source: ...

    def person(self, person_id: str) -> Person | None: ...

    def people(self) -> Sequence[Person]: ...

    def holds_passkey(self, person_id: str, passkey_id: str) -> bool: ...
