"""One commit in the making: the records that it has locked, and the changes to them that it will save.

A feature describes each of its tables of records with a `RecordType`. That is all that the write path, the
timers and retention know of it.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from msgspec import Struct

from askonce.db import Connection, Later
from askonce.protocol.fields import JsonObject
from askonce.server.core import admin_log
from askonce.server.core.callers import Caller
from askonce.server.core.lookups import Lookups
from askonce.server.core.settings import Settings
from askonce.server.core.usage import Charge, Meter
from askonce.server.core.vault import Vault


class Record(Protocol):
    """Never modified in place, so that a batch which rolls back can run again."""

    @property
    def id(self) -> str: ...

    @property
    def held_name(self) -> str | None:
        """A name by which it is found, and which no other record has at the same time."""

    @property
    def due_at_ms(self) -> int | None:
        """When the passing of time alone next changes it."""


class RecordChange(Protocol):
    @property
    def after(self) -> Record: ...


R = TypeVar("R", bound=Record)
C = TypeVar("C", bound=RecordChange)


@dataclass(frozen=True, eq=False, kw_only=True)
class RecordType(Generic[R, C]):
    #: For `catch_up` it has the columns `id` and `due_at_ms`, which is indexed.
    table: str
    #: For `outlived`, its ids are made by `new_id` with this prefix.
    id_prefix: str = ""
    #: The records with these ids, and the holders of these names, locked in the order of their ids.
    lock_and_load: Callable[[Connection, Collection[str], Collection[str]], Later[Iterable[R]]]
    save: Callable[[Connection, Sequence[C]], None]
    #: Stages what has happened to a record that is due. It runs before any write sees the record, so a
    #: deadline holds whether or not a timer has fired. It must not refuse.
    catch_up: Callable[["Commit", R], None] | None = None
    #: What a change counts towards its Source's caps.
    charge_for: Callable[[C], Charge | None] | None = None
    #: Which of these ids are done with, and unchanged since this time. Without it, all are kept for good.
    outlived: Callable[[Connection, Collection[str], int], Collection[str]] | None = None


class Wanted(Struct, frozen=True):
    """A record that a write will ask for, by its id or by the name that it holds."""

    record_type: RecordType[Any, Any]
    id: str | None = None
    name: str | None = None


class _Loaded:
    def __init__(self) -> None:
        #: `None` where there is known to be no such record.
        self.by_id: dict[str, Any] = {}
        self.holders: dict[str, str] = {}
        self.locked_names: set[str] = set()
        self.changes: list[Any] = []
        self.saved = 0

    def remember(self, record: Record) -> None:
        if (old := self.by_id.get(record.id)) and (name := old.held_name):
            del self.holders[name]
        self.by_id[record.id] = record
        if name := record.held_name:
            self.holders[name] = record.id


class Commit(Lookups):
    """Each write sees the records as the writes before it in the batch left them.

    What the writes said they wanted is loaded beforehand, in one round trip and in an order that cannot
    deadlock. Anything else is locked and loaded when it is first asked for. Should that deadlock,
    PostgreSQL rolls one of the batches back, and its writes run again one by one.
    """

    def __init__(
        self,
        db: Connection,
        settings: Settings,
        vault: Vault,
        now_ms: int,
        meter: Meter,
        guards: Sequence[tuple[RecordType[Any, Any], Callable[["Commit", Any], None]]] = (),
    ) -> None:
        super().__init__(db)
        self.settings = settings
        self.vault = vault
        self.meter = meter
        self._guards = guards
        self.now_ms = now_ms
        #: What to wake after the commit: records' ids, and the names of workers that have new work.
        self.topics: set[str] = set()
        self._loaded: defaultdict[RecordType[Any, Any], _Loaded] = defaultdict(_Loaded)

    def get(self, record_type: RecordType[R, C], record_id: str) -> R | None:
        by_id: dict[str, R | None] = self._loaded[record_type].by_id
        if record_id not in by_id:
            self.take(record_type, [record_id], [], record_type.lock_and_load(self.db, [record_id], [])())
        return by_id[record_id]

    def holder(self, record_type: RecordType[R, C], name: str) -> R | None:
        """If there is none, nobody else can take the name before this commit."""
        loaded = self._loaded[record_type]
        if name not in loaded.locked_names:
            self.db.lock([name])
            self.take(record_type, [], [name], record_type.lock_and_load(self.db, [], [name])())
        return self.get(record_type, loaded.holders[name]) if name in loaded.holders else None

    def guarded(self, record_type: RecordType[R, C], change: C) -> C:
        """The change, unless a later feature refuses it."""
        for guarded_type, check in self._guards:
            if guarded_type is record_type:
                check(self, change)
        return change

    def stage(self, record_type: RecordType[R, C], change: C) -> None:
        """Accept a rule's result. It is saved even if the write refuses after this."""
        loaded = self._loaded[record_type]
        loaded.remember(change.after)
        loaded.changes.append(change)
        if record_type.charge_for and (charge := record_type.charge_for(change)):
            self.meter.add(charge)

    def changes(self, record_type: RecordType[R, C]) -> Sequence[C]:
        return self._loaded[record_type].changes

    def log(self, caller: Caller, kind: str, data: JsonObject) -> None:
        """Record an admin's change, such as `source.created`, in the same commit."""
        admin_log.add(self.db, self.vault, caller.actor, kind, data, self.now_ms)

    def take(
        self, record_type: RecordType[R, C], ids: Iterable[str], names: Iterable[str], found: Iterable[R]
    ) -> None:
        """For the write path: what locking these ids and names has found."""
        loaded = self._loaded[record_type]
        fresh = {record.id: record for record in found if record.id not in loaded.by_id}
        for record in fresh.values():
            loaded.remember(record)
        for record_id in ids:
            loaded.by_id.setdefault(record_id, None)
        loaded.locked_names.update(names)
        for record in fresh.values():
            is_due = record.due_at_ms is not None and record.due_at_ms <= self.now_ms
            if is_due and record_type.catch_up and loaded.by_id[record.id] is record:
                record_type.catch_up(self, record)

    def save(self) -> dict[RecordType[Any, Any], list[Any]]:
        """For the write path: save what has been staged since the last call, and return it."""
        unsaved = {}
        for record_type, loaded in self._loaded.items():
            if changes := loaded.changes[loaded.saved :]:
                record_type.save(self.db, changes)
                unsaved[record_type], loaded.saved = changes, len(loaded.changes)
        return unsaved
