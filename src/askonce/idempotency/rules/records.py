"""The life of a key's record. Stores only compare and swap; every decision is made here.

    (none) --reserve--> running --succeed--> done        replays until it expires
                         |  ^ \\--fail-----> released    free again; remembers the attempt and its failure
                         v  |
                      abandoned                          running, with a lapsed lease: the outcome is unknown

Every write after the reservation names its owner, so a worker that was replaced can change nothing.

This is format 1, which every release so far shares, so that a store can serve several of them at once.
"""

import re
from enum import StrEnum
from hashlib import sha256

from msgspec import Struct
from msgspec.structs import replace

from askonce.idempotency.rules.failures import Failure
from askonce.idempotency.rules.keys import Verdict, digest, judge

#: How long a key that nobody finished waits for its owner or an operator.
ABANDONED_KEEP_MS = 30 * 24 * 3600 * 1000
#: Starts the owner of a request that took its key over from another request, which had been refused.
MENDED = "+"


class State(StrEnum):
    RUNNING = "running"
    DONE = "done"
    RELEASED = "released"


class KeyOutcome(StrEnum):
    """What became of one request or call."""

    EXECUTED = "executed"
    RELEASED = "released"
    ABANDONED = "abandoned"
    UNSAVED = "unsaved"
    LEASE_LOST = "lease_lost"
    REPLAYED = "replayed"
    UNPROTECTED = "unprotected"
    IN_PROGRESS = "in_progress"
    KEY_REUSED = "key_reused"
    OUTCOME_UNKNOWN = "outcome_unknown"
    NOT_REPLAYABLE = "not_replayable"
    STORE_UNAVAILABLE = "store_unavailable"
    KEY_REQUIRED = "key_required"
    KEY_INVALID = "key_invalid"
    SCOPE_REQUIRED = "scope_required"
    REQUEST_TOO_LARGE = "request_too_large"
    REQUEST_INCOMPLETE = "request_incomplete"


ENDINGS = {
    State.DONE: KeyOutcome.EXECUTED,
    State.RELEASED: KeyOutcome.RELEASED,
    State.RUNNING: KeyOutcome.ABANDONED,
}


class Record(Struct, array_like=True, gc=False):
    """What a store holds for one key. Times are on the store's clock."""

    id: str  # A hash of the scope and the key.
    #: A token for the run, a full stop, and the request's variant: a digest of what tells requests apart
    #: beside the fingerprint. No other field is rewritten by each reservation and passed over by 0.1.0.
    owner: str
    state: State
    fingerprint: str
    key: str  # Until it is finished; see `concealed`.
    operation: str  # For operators: "POST /v1/posts", or a function's name.
    attempt: int
    rerun: bool  # Whether it may run again once abandoned.
    transactional: bool
    started_at_ms: int
    lease_until_ms: int
    expires_at_ms: int
    #: When done, the sealed result, or None if it cannot be replayed. Otherwise the `Failure`, if any.
    result: bytes | None = None

    @property
    def version(self) -> tuple[str, State, int]:
        """Differs after any write that a takeover must not overlook."""
        return self.owner, self.state, self.lease_until_ms

    def is_abandoned(self, now_ms: int) -> bool:
        return self.state is State.RUNNING and self.lease_until_ms <= now_ms

    @property
    def is_concealed(self) -> bool:
        return self.state is not State.RUNNING and re.fullmatch("#[0-9a-f]{12}", self.key) is not None

    def without_result(self) -> "Record":
        """As operators see it. A failure stays."""
        return replace(self, result=None) if self.state is State.DONE else self

    def failure(self, now_ms: int) -> Failure | None:
        """How its last run failed, if that may have left a trace. `lease_until_ms` says when."""
        if self.is_abandoned(now_ms) or (self.state is State.RELEASED and self.result is not None):
            return Failure.decode(self.result)
        return None


class Reserve(Struct, array_like=True, tag="reserve", gc=False):
    """Write a running record if the id has none, or if its record still has the version `replacing`."""

    id: str
    owner: str
    fingerprint: str
    key: str
    operation: str
    attempt: int
    rerun: bool
    transactional: bool
    lease_ms: int
    keep_ms: int  # It expires this long from now.
    ttl_ms: int  # A hint for purging: unless it is released, it will not expire sooner than this.
    replacing: tuple[str, State, int] | None = None


class Update(Struct, array_like=True, tag="update", gc=False):
    """Change a record if it has this owner and the state `was`: renew, finish, release or abandon it."""

    id: str
    owner: str
    was: State
    state: State
    key: str
    operation: str
    lease_ms: int
    keep_ms: int
    rerun: bool = True  # False withdraws the record's permission; True leaves it as it is.
    may_wait: bool = True  # False: a handler's transaction may hold the row. If so, leave it unapplied.
    result: bytes | None = None


class Read(Struct, array_like=True, tag="read", gc=False):
    id: str


StoreCommand = Reserve | Update | Read


class StoreReply(Struct, gc=False):
    """Whether a command wrote. If it did not, the record as the store found it."""

    applied: bool
    now_ms: int
    record: Record | None = None


def concealed(key: str, operation: str) -> tuple[str, str]:
    """What a finished record keeps of them: enough to be found by its key, and the verb without the path."""
    return "#" + sha256(key.encode(errors="replace")).hexdigest()[:12], operation.partition(" /")[0]


def is_same_request(record: Record, asked: Reserve) -> bool:
    variant = record.owner.partition(".")[2]  # 0.1.0 wrote none.
    return record.fingerprint == asked.fingerprint and (not variant or asked.owner.endswith(variant))


def decide(record: Record, asked: Reserve, now_ms: int) -> KeyOutcome | None:
    """What a request gets when its key has a record. None: it may take the key over and run."""
    if judge(record, asked.fingerprint, now_ms) is Verdict.NEW:
        return None
    if record.state is State.RELEASED and record.result is None:
        return None
    if not is_same_request(record, asked):
        return KeyOutcome.KEY_REUSED
    if record.state is State.DONE:
        return KeyOutcome.NOT_REPLAYABLE if record.result is None else KeyOutcome.REPLAYED
    if record.state is State.RELEASED:
        return None
    if not record.is_abandoned(now_ms):
        return KeyOutcome.IN_PROGRESS
    return None if record.rerun else KeyOutcome.OUTCOME_UNKNOWN


def is_retry(record: Record, asked: Reserve, now_ms: int) -> bool:
    """Whether a request that takes a key over is another attempt at what the record was for."""
    return record.expires_at_ms > now_ms and is_same_request(record, asked)


def is_mended(record: Record, asked: Reserve, now_ms: int) -> bool:
    """Whether a request that takes a key over is not the first to have run under it."""
    if record.expires_at_ms <= now_ms:
        return False
    return record.owner.startswith(MENDED) or not is_same_request(record, asked)


def downstream_seed(asked: Reserve) -> str:
    """Another API may have kept its answer to the refused request, so a mended one needs keys of its own."""
    if not asked.owner.startswith(MENDED):
        return asked.id
    return digest(asked.id, asked.fingerprint, asked.owner.partition(".")[2])


def is_settled(update: Update, reply: StoreReply | Exception) -> bool:
    """False if sending the update again could still change the record."""
    if isinstance(reply, Exception):
        return False
    record = reply.record
    return reply.applied or record is None or (record.owner, record.state) != (update.owner, update.was)


def ending_of(update: Update, reply: StoreReply | Exception) -> KeyOutcome:
    """What became of a run, given the store's reply to its last update."""
    if isinstance(reply, Exception) or not is_settled(update, reply):
        return KeyOutcome.UNSAVED
    if reply.applied:
        return ENDINGS[update.state]
    record = reply.record
    if record is None or record.owner != update.owner:
        return KeyOutcome.LEASE_LOST
    if (update.state, record.state) == (State.DONE, State.RELEASED):
        return KeyOutcome.LEASE_LOST  # An operator freed the key of a run that then took effect.
    return ENDINGS[record.state]  # The handler's own commit, or an earlier try of this update.
