"""The time, the Sources and the people, each read at most once for a read or a batch of writes."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, TypeVar

from askonce.db import Connection
from askonce.server.core import directory, passkeys
from askonce.server.core.callers import Caller, Person, PersonCaller, Source, SourceCaller

T = TypeVar("T")


class Lookups:
    def __init__(self, db: Connection) -> None:
        self.db = db
        self._known: dict[object, Any] = {}
        self._sources: dict[str, Source] = {}

    @cached_property
    def now_ms(self) -> int:
        return self.db.now_ms()

    def once(self, query: Callable[..., T], *arguments: object) -> T:
        """`query(db, *arguments)`."""
        if (key := (query, arguments)) not in self._known:
            self._known[key] = query(self.db, *arguments)
        result: T = self._known[key]
        return result

    def know(self, callers: Iterable[Caller]) -> None:
        """Callers that have just been read bring their Source or person, which spares a round trip each."""
        for caller in callers:
            if isinstance(caller, SourceCaller):
                self._sources[caller.source.id] = caller.source
            elif isinstance(caller, PersonCaller):
                self._known[directory.person, (caller.person.id,)] = caller.person

    def source(self, source_id: str) -> Source:
        if source_id not in self._sources:
            source = directory.source(self.db, source_id)
            assert source is not None  # Sources are never deleted.
            self._sources[source_id] = source
        return self._sources[source_id]

    def person(self, person_id: str) -> Person | None:
        return self.once(directory.person, person_id)

    def people(self) -> Sequence[Person]:
        return self.once(directory.people)

    def holds_passkey(self, person_id: str, passkey_id: str) -> bool:
        return any(one.id == passkey_id for one in self.once(passkeys.held_by, person_id))
