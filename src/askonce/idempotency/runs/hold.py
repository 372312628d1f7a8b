"""All that this process knows of its hold on one key, from the reservation to the stored ending.

The caller's thread, the writer and the housekeeper share it. Each changes it by single assignments.
"""

import math
import time

from msgspec import Struct
from msgspec.structs import replace

from askonce.idempotency.rules.records import (
    ABANDONED_KEEP_MS,
    Read,
    Record,
    Reserve,
    State,
    StoreCommand,
    Update,
    concealed,
)
from askonce.idempotency.runs.sealing import Seal

_RESEND_FOR_SECONDS = 3600
_RUNNING = State.RUNNING
# Hashing this much gives up the GIL, and a whole batch would wait each time for the writer to get it back.
_LARGE_BYTES = 2048


class Hold(Struct, gc=False):
    reservation: Reserve
    #: What the writer is to send next.
    command: StoreCommand
    seal: Seal
    attempt: int = 0  # 0 until the key is ours.
    #: An earlier attempt's failure, if that tied the key to this request.
    earlier_failure: bytes | None = None
    #: The record that the last command met instead of writing, and the store's clock less our monotonic one.
    found: Record | None = None
    clock_offset_ms: int = 0
    renew_at: float = math.inf  # On `time.monotonic`.
    #: Set once the run is over; from then on the lease is not renewed.
    ending: Update | None = None
    #: Set once delivering the ending has become the housekeeper's job.
    resend_until: float | None = None

    def store_now_ms(self) -> int:
        return round(time.monotonic() * 1000) + self.clock_offset_ms

    def renewal(self, *, may_wait: bool = False) -> Update:
        r = self.reservation
        return Update(
            r.id, r.owner, was=_RUNNING, state=_RUNNING, key=r.key, operation=r.operation,
            lease_ms=r.lease_ms, keep_ms=ABANDONED_KEEP_MS, rerun=r.rerun, may_wait=may_wait,
        )  # fmt: skip

    def renewed(self, now: float) -> None:
        # With a tick of an eighth of the lease, several renewals can fail before it lapses.
        self.renew_at = now + self.reservation.lease_ms / 4000

    def end(
        self, state: State, result: bytes | None, *, was: State = _RUNNING, may_wait: bool = True
    ) -> Update:
        """Make the ending, as the next command. `State.RUNNING` ends the lease and nothing else."""
        r = self.reservation
        if result and len(result) >= _LARGE_BYTES and state is State.DONE:
            result = self.seal.close(result)
        keep_ms = ABANDONED_KEEP_MS if state is _RUNNING else r.ttl_ms
        self.command = self.ending = Update(
            r.id, r.owner, was, state, r.key, r.operation, 0, keep_ms, r.rerun, may_wait, result
        )
        return self.ending

    def for_store(self, command: StoreCommand) -> StoreCommand:
        """As a store may see it: a finished record's key is concealed, and its result sealed.

        That is left to the thread that sends it, because in a batch it takes a third of the time.
        """
        if not isinstance(command, Update) or command.state is _RUNNING:
            return command
        key, operation = concealed(command.key, command.operation)
        result = self.seal.close(command.result) if command.state is State.DONE else command.result
        return replace(command, key=key, operation=operation, result=result)

    def end_unused(self) -> None:
        """Nothing ran, so the reservation, if it landed, must not turn into an unknown outcome."""
        self.end(State.RELEASED, self.earlier_failure)

    def look_first(self) -> None:
        """Only read the record. If the ending turns out to be needed, the housekeeper sends it."""
        self.command = Read(self.reservation.id)

    def leave_to_housekeeper(self) -> None:
        self.resend_until = time.monotonic() + _RESEND_FOR_SECONDS
