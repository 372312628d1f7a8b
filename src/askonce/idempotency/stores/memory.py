"""A store for tests: one process, and gone with it. Also the plainest statement of what commands mean."""

import time
from collections.abc import Iterator, MutableMapping, Sequence

from msgspec.structs import replace

from askonce.db import threads
from askonce.idempotency.rules.records import Record, Reserve, State, StoreCommand, StoreReply, Update
from askonce.idempotency.stores.base import Store


class MemoryStore(Store):
    def __init__(self) -> None:
        self._records: dict[str, Record] = {}
        self._lock = threads.new_lock()

    def apply(self, commands: Sequence[StoreCommand]) -> list[StoreReply]:
        with self._lock:
            return [apply_to(self._records, command) for command in commands]

    def scan(self) -> Iterator[tuple[Record, int]]:
        with self._lock:
            return iter([(record.without_result(), _now_ms()) for record in self._records.values()])

    def purge(self) -> bool:
        with self._lock:
            now_ms = _now_ms()
            self._records = {r.id: r for r in self._records.values() if r.expires_at_ms > now_ms}
        return False

    def close(self) -> None:
        pass


def apply_to(records: MutableMapping[str, Record], command: StoreCommand) -> StoreReply:
    now_ms = _now_ms()
    found = records.get(command.id)
    if isinstance(command, Reserve) and (found is None or found.version == command.replacing):
        records[command.id] = Record(
            id=command.id,
            owner=command.owner,
            state=State.RUNNING,
            fingerprint=command.fingerprint,
            key=command.key,
            operation=command.operation,
            attempt=command.attempt,
            rerun=command.rerun,
            transactional=command.transactional,
            started_at_ms=now_ms,
            lease_until_ms=now_ms + command.lease_ms,
            expires_at_ms=now_ms + command.keep_ms,
        )
    elif isinstance(command, Update) and found and found.version[:2] == (command.owner, command.was):
        records[command.id] = replace(
            found,
            state=command.state,
            key=command.key,
            operation=command.operation,
            rerun=found.rerun and command.rerun,
            lease_until_ms=now_ms + command.lease_ms,
            expires_at_ms=now_ms + command.keep_ms,
            result=command.result,
        )
    else:
        return StoreReply(False, now_ms, found)
    return StoreReply(True, now_ms)


def _now_ms() -> int:
    return time.time_ns() // 1_000_000
