"""Finding keys in a store, and settling them, as an operator does."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple
from urllib.parse import unquote

from askonce.idempotency.errors import IdempotencyError
from askonce.idempotency.rules.failures import Failure
from askonce.idempotency.rules.records import Read, Record, State, StoreCommand, StoreReply, Update, concealed
from askonce.idempotency.stores.base import Store


class NotFoundError(IdempotencyError):
    """A name does not lead to exactly one record."""


class Seen(NamedTuple):
    record: Record
    now_ms: int

    @property
    def state(self) -> str:
        return "abandoned" if self.record.is_abandoned(self.now_ms) else str(self.record.state)

    @property
    def failure(self) -> Failure | None:
        return self.record.failure(self.now_ms)


@dataclass(frozen=True)
class Filter:
    state: str | None = None
    key: str | None = None
    route: str | None = None
    failure: str | None = None
    #: Seconds since it failed or, if it has not, since it began.
    older_than: float | None = None
    newer_than: float | None = None

    def matches(self, seen: Seen) -> bool:
        record, failure = seen.record, seen.failure
        age = (seen.now_ms - (record.started_at_ms if failure is None else record.lease_until_ms)) / 1000
        failure_words = set() if failure is None else set(str(failure).lower().split())
        return (
            self.state in (None, seen.state)
            and (self.key is None or record.key in _forms_of(self.key))
            and (self.route is None or _is_on_route(record.operation, self.route))
            and (self.failure is None or set(self.failure.lower().split() or [""]) <= failure_words)
            and (self.older_than is None or age >= self.older_than)
            and (self.newer_than is None or age < self.newer_than)
        )


def find(store: Store, wanted: Filter) -> Iterator[Seen]:
    every = (Seen(record, now_ms) for record, now_ms in store.scan() if record.expires_at_ms > now_ms)
    return filter(wanted.matches, every)


def read(store: Store, record_id: str) -> Seen | None:
    [reply] = _apply(store, [Read(record_id)])
    record = reply.record
    return Seen(record, reply.now_ms) if record and record.expires_at_ms > reply.now_ms else None


def look_up(store: Store, names: Sequence[str]) -> list[Seen]:
    """The record for each name, which is an id or a key. Keys, however many, cost one pass over the store."""
    found: defaultdict[str, dict[str, Seen]] = defaultdict(dict)
    names = [name.strip() for name in names]
    for name in names:
        if re.fullmatch(r"[0-9a-fA-F]{32}", name) and (seen := read(store, name.lower())):
            found[name][seen.record.id] = seen
    if name_of := {form: name for name in names if name not in found for form in _forms_of(name)}:
        for seen in find(store, Filter()):
            if seen.record.key in name_of:
                found[name_of[seen.record.key]][seen.record.id] = seen
    for name in names:
        if not found[name]:
            raise NotFoundError(f"No key {name!r} is in the store. It may have expired.")
        if len(found[name]) > 1:
            ids = ", ".join(sorted(found[name])[:10])
            raise NotFoundError(
                f"Several callers used the key {name!r}. Name one by its id: {ids}. "
                "`askonce keys list --key` shows the state, route and time of each."
            )
    return list({seen.record.id: seen for name in names for seen in found[name].values()}.values())


def settle(store: Store, chosen: Sequence[Seen], state: State) -> Iterator[tuple[Seen, bool]]:
    """Each of them, and whether it now has that state. One that has changed since it was seen is left."""
    for start in range(0, len(chosen), store.batch_size):
        batch = chosen[start : start + store.batch_size]
        fresh = _apply(store, [Read(seen.record.id) for seen in batch])
        changes = [
            _settlement(seen, state)
            for seen, reply in zip(batch, fresh, strict=True)
            if seen.record.state is not state and _is_unchanged(seen, reply)
        ]
        replies = _apply(store, changes)
        changed = {change.id for change, reply in zip(changes, replies, strict=True) if reply.applied}
        yield from ((seen, seen.record.state is state or seen.record.id in changed) for seen in batch)


def _is_unchanged(seen: Seen, reply: StoreReply) -> bool:
    """A frozen worker may have woken while the operator was being asked. A live one renews all the time."""
    return reply.record is not None and (
        seen.state == "running" or reply.record.version == seen.record.version
    )


def _settlement(seen: Seen, state: State) -> Update:
    record, failure = seen.record, seen.failure
    key, operation = (
        (record.key, record.operation) if record.is_concealed else concealed(record.key, record.operation)
    )
    # Its failure keeps a released key for the request that it was used for.
    result = failure.encode() if failure is not None and state is State.RELEASED else None
    keep_ms = record.expires_at_ms - seen.now_ms
    return Update(
        record.id, record.owner, record.state, state, key, operation,
        lease_ms=0, keep_ms=keep_ms, may_wait=False, result=result,
    )  # fmt: skip


def _forms_of(key: str) -> tuple[str, str]:
    return key, concealed(key, "")[0]


def _is_on_route(operation: str, route: str) -> bool:
    """`route` is a path with or without its verb, or a function's name. `*` and `{name}` are any text."""
    verb, _, path = re.sub(r"\{[^/}]*\}", "*", route.strip()).replace("[", "[[]").rpartition(" ")
    its_verb, _, its_path = operation.rpartition(" ")
    if verb and verb.strip().upper() != its_verb.upper():
        return False
    path, its_path = unquote(path).rstrip("/"), unquote(its_path).rstrip("/")
    return fnmatchcase(its_path, path) or fnmatchcase(its_path, f"*.{path}")


def _apply(store: Store, commands: Sequence[StoreCommand]) -> list[StoreReply]:
    replies = []
    for reply in store.apply(commands) if commands else ():
        if isinstance(reply, Exception):
            raise reply
        replies.append(reply)
    return replies
