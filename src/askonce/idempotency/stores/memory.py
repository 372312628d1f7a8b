"""A store for tests: one process, and gone with it. Also the plainest statement of what commands mean."""

import threading
import time
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from askonce.idempotency.leases import Command, Record, Reply, Reserve, State, Update
from askonce.idempotency.stores.base import Store


class MemoryStore(Store):
    def __init__(self) -> None:
        self._records: dict[str, Record] = {}
        self._lock = threading.Lock()

    def apply(self, commands: Sequence[Command]) -> list[Reply]:
        with self._lock:
            return [self._apply(command, _now_ms()) for command in commands]

    def scan(self) -> Iterator[tuple[Record, int]]:
        with self._lock:
            return iter([(replace(record, result=None), _now_ms()) for record in self._records.values()])

    def purge(self) -> bool:
        with self._lock:
            now_ms = _now_ms()
            self._records = {r.id: r for r in self._records.values() if r.expires_at_ms > now_ms}
        return False

    def close(self) -> None:
        pass

    def _apply(self, command: Command, now_ms: int) -> Reply:
        found = self._records.get(command.id)
        if isinstance(command, Reserve) and (found is None or found.version == command.replacing):
            self._records[command.id] = Record(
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
            self._records[command.id] = replace(
                found,
                state=command.state,
                rerun=found.rerun and command.rerun,
                lease_until_ms=now_ms + command.lease_ms,
                expires_at_ms=now_ms + command.keep_ms,
                result=command.result,
            )
        else:
            return Reply(False, now_ms, found)
        return Reply(True, now_ms)


def _now_ms() -> int:
    return time.time_ns() // 1_000_000
