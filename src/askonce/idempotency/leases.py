"""The life of a key. Pure: stores only compare and swap, and every decision is made here.

    (none) --reserve--> running --finish--> done        replays until it expires
                         |  ^ \\--fail----> released    free again; remembers the attempt number
                         v  |
                      abandoned                         running, with a lapsed lease

Every write after the reservation names its owner, so a worker that was replaced can change nothing.
"""

from enum import StrEnum

from msgspec import Struct

from askonce.idempotency.rules import Verdict, judge

#: How long a key that nobody finished waits for its owner or an operator.
ABANDONED_KEEP_MS = 30 * 24 * 3600 * 1000


class State(StrEnum):
    RUNNING = "running"
    DONE = "done"
    RELEASED = "released"


class Outcome(StrEnum):
    """What became of one request or call."""

    EXECUTED = "executed"
    RELEASED = "released"
    ABANDONED = "abandoned"
    UNSAVED = "unsaved"
    LEASE_LOST = "lease_lost"
    REPLAYED = "replayed"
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


class Record(Struct, array_like=True, gc=False):
    """What a store holds for one key. Times are on the store's clock."""

    id: str  # A hash of the scope and the key.
    owner: str
    state: State
    fingerprint: str
    key: str
    operation: str  # For operators: "POST /v1/posts", or a function's name.
    attempt: int
    rerun: bool  # Whether it may run again once abandoned.
    transactional: bool
    started_at_ms: int
    lease_until_ms: int
    expires_at_ms: int
    result: bytes | None = None  # None when done: it ran, and its result cannot be replayed.

    @property
    def version(self) -> tuple[str, State, int]:
        """Differs after any write that a takeover must not overlook."""
        return self.owner, self.state, self.lease_until_ms

    def is_abandoned(self, now_ms: int) -> bool:
        return self.state is State.RUNNING and self.lease_until_ms <= now_ms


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
    lease_ms: int
    keep_ms: int
    rerun: bool = True  # False withdraws the record's permission; True leaves it as it is.
    may_wait: bool = True  # False: a handler's transaction may hold the row. If so, leave it unapplied.
    result: bytes | None = None


class Read(Struct, array_like=True, tag="read", gc=False):
    id: str


Command = Reserve | Update | Read


class Reply(Struct, gc=False):
    """Whether a command wrote. If it did not, the record as the store found it."""

    applied: bool
    now_ms: int
    record: Record | None = None


def decide(record: Record, fingerprint: str, now_ms: int) -> Outcome | None:
    """What a request gets when its key has a record. None: it may take the key over and run."""
    verdict = judge(record, fingerprint, now_ms)
    if verdict is Verdict.NEW or record.state is State.RELEASED:
        return None
    if verdict is Verdict.REUSED:
        return Outcome.KEY_REUSED
    if record.state is State.DONE:
        return Outcome.NOT_REPLAYABLE if record.result is None else Outcome.REPLAYED
    if not record.is_abandoned(now_ms):
        return Outcome.IN_PROGRESS
    return None if record.rerun else Outcome.OUTCOME_UNKNOWN


def next_attempt(record: Record, fingerprint: str, now_ms: int) -> int:
    return record.attempt + 1 if judge(record, fingerprint, now_ms) is Verdict.REPLAY else 1


def is_settled(update: Update, reply: Reply | Exception) -> bool:
    """False if sending the update again could still change the record."""
    if isinstance(reply, Exception):
        return False
    record = reply.record
    return reply.applied or record is None or (record.owner, record.state) != (update.owner, update.was)


def ending_of(update: Update, reply: Reply | Exception) -> Outcome:
    """What became of a run, given the store's reply to its last update."""
    if isinstance(reply, Exception) or not is_settled(update, reply):
        return Outcome.UNSAVED
    if reply.applied:
        return ENDINGS[update.state]
    record = reply.record
    if record is None or record.owner != update.owner:
        return Outcome.LEASE_LOST
    if (update.state, record.state) == (State.DONE, State.RELEASED):
        return Outcome.LEASE_LOST  # An operator freed the key of a run that then took effect.
    return ENDINGS[record.state]  # The handler's own commit, or an earlier try of this update.


ENDINGS = {State.DONE: Outcome.EXECUTED, State.RELEASED: Outcome.RELEASED, State.RUNNING: Outcome.ABANDONED}
