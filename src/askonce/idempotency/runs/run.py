"""One request's or call's passage through the layer: reserve the key, run, and end as the rules say.

ASGI, WSGI, Django and the decorator all drive a `Run`. Each step sets its hold's next command, which `send`
or `asend` takes to the store, so only the waiting is written twice.
"""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

from askonce.idempotency.errors import (
    InProgressError,
    KeyReusedError,
    NotReplayableError,
    OutcomeUnknownError,
    StoreUnavailableError,
    TransactionError,
)
from askonce.idempotency.rules.failures import (
    Fact,
    Failure,
    Fate,
    ReleaseOn,
    fate_of,
    is_a_call_in_doubt,
    may_be_a_bug,
)
from askonce.idempotency.rules.keys import digest
from askonce.idempotency.rules.records import ABANDONED_KEEP_MS, ENDINGS, KeyOutcome, Reserve, State
from askonce.idempotency.runs.foreign import http_status
from askonce.idempotency.runs.hold import Hold
from askonce.idempotency.runs.sealing import Hasher, Seal
from askonce.idempotency.runs.settings import Event, Settings

log = logging.getLogger("askonce.idempotency")

_WORTH_A_WARNING = {KeyOutcome.ABANDONED, KeyOutcome.UNSAVED, KeyOutcome.LEASE_LOST}
# Keeping a record of these would let a stranger fill the store.
_ANYONE_CAN_CAUSE = (307, 308, 401, 403, 404, 405)


class Run:
    # Defaults live on the class, so that the usual request pays only for what it sets.
    key: str | None = None
    hold: Hold | None = None
    #: What the handler has said, through `current()`.
    irreversible = may_have_worked = nothing_happened = False
    #: The handler has given a success, though the framework may have yet to make a response of it.
    returned = False
    #: What the handler wrote in its own transaction, if it did: a list of the one result, which may be None.
    recorded: list[bytes | None] | None = None
    #: For the interface to raise, once the result is safe.
    _mistake: TransactionError | None = None
    #: What the handler gave in the end, if that differs from what it recorded.
    _amendment: bytes | None = None
    _must_have_committed = False

    def __init__(
        self, settings: Settings, operation: str, rerun: bool, transactional: bool, release_on: ReleaseOn
    ) -> None:
        self.settings = settings
        self.client = settings.client()
        self.client.notice_fork()
        if transactional:
            self.client.require_transactions()
        self.operation = operation
        self.transactional = transactional
        #: Whether the store may still let it run again once it is abandoned.
        self.may_rerun = rerun or transactional
        self._release_on = release_on
        self._started_at = time.monotonic()

    def encode(self, result: Any) -> bytes | None:
        """What to store for a result that the handler records itself."""
        raise NotImplementedError

    def stop(self, error: BaseException | None) -> None:
        """Make the ending for work that stopped before it had a result."""
        raise NotImplementedError

    @property
    def attempt(self) -> int:
        """0 unless the key is, or was, this run's."""
        return self.hold.attempt if self.hold else 0

    @property
    def running(self) -> bool:
        hold = self.hold
        return hold is not None and hold.ending is None and hold.attempt > 0

    @property
    def release_on(self) -> ReleaseOn:
        return self.settings.release_on | self._release_on

    # The steps.

    def begin(self, identity: Sequence[str], request: Hasher, variant: str) -> None:
        """Ask for the key. `request` has been fed the request, and `variant` has what else must match."""
        settings, key = self.settings, self.key
        assert key is not None
        hashed = digest(settings.namespace, *identity, key)
        reservation = Reserve(
            hashed[:32], self.client.new_owner(variant), request.hexdigest(), key, self.operation, 1,
            self.may_rerun, self.transactional, settings.lease_ms, ABANDONED_KEEP_MS, settings.ttl_ms,
        )  # fmt: skip
        self.hold = Hold(reservation, reservation, Seal(request, hashed, settings.secrets))

    def succeed(self, result: bytes | None) -> None:
        hold = self._held()
        if self.recorded is None:
            hold.end(State.DONE, result)
            if self.transactional and not self.nothing_happened:
                self._mistake = TransactionError(
                    f"{self.operation} is transactional, and succeeded without calling current().record(). "
                    "A crash would have run its work again. Record inside the transaction or, on a path "
                    "that writes nothing, call current().nothing_happened()."
                )
            return
        # The ending that it gets if the record turns out not to have committed. Its work may have, before.
        self.doubt()
        hold.end(State.RUNNING, Failure(0, TransactionError.__name__).encode(), may_wait=False)
        hold.look_first()
        self._must_have_committed = True
        self._amendment = None if [result] == self.recorded else result

    def fail(self, status: int, error: BaseException | None, replay: bytes | None) -> None:
        """It answered `status`, raised `error`, or both. With neither, it stopped without a word."""
        hold = self._held()
        own_status = http_status(error)
        failure = Failure(status or own_status, type(error).__name__ if error else "")
        if self.returned and not (self.irreversible or self.nothing_happened):
            self.may_have_worked = True
            if self.transactional and self.recorded is None:
                self.doubt()
        interrupted = not status and not isinstance(error, Exception)
        fate = fate_of(
            {
                Fact.INTERRUPTED: interrupted,
                Fact.REPEATABLE: hold.reservation.rerun,
                Fact.MAY_HAVE_WORKED: self.may_have_worked,
                Fact.IRREVERSIBLE: self.irreversible,
                Fact.NOTHING_HAPPENED: self.nothing_happened,
                Fact.NAMED_IN_RELEASE_ON: self.release_on.names(failure.status, error),
                Fact.MAY_BE_A_BUG: may_be_a_bug(failure.status, error, is_http_error=bool(own_status)),
                Fact.CALL_IN_DOUBT: is_a_call_in_doubt(error),
                Fact.REFUSED: failure.is_refusal,
            }
        )
        # The handler's transaction may hold the row. The thread of one that was cancelled may yet take it.
        may_wait = self.recorded is None and not (self.transactional and interrupted)
        if fate is Fate.REPLAYED:
            hold.end(State.DONE, replay, may_wait=may_wait)
        elif fate is Fate.UNKNOWN:
            hold.end(State.RUNNING, failure.encode(), may_wait=may_wait)
        elif self.may_have_worked or not failure.blames_the_request:
            hold.end(State.RELEASED, failure.encode(), may_wait=may_wait)
        else:
            ending = hold.end(State.RELEASED, hold.earlier_failure, may_wait=may_wait)
            if failure.status in _ANYONE_CAN_CAUSE and hold.earlier_failure is None:
                ending.keep_ms = 1

    def doubt(self) -> None:
        """Whatever made it safe to repeat does not hold. If it fails, its outcome is unknown."""
        self.may_have_worked, self.nothing_happened = True, False
        if self.hold:
            self.hold.reservation.rerun = False

    # Taking a step to the store.

    def send(self) -> KeyOutcome | None:
        hold = self._held()
        try:
            return self.client.call(hold)
        except BaseException:
            self.stopped_waiting()
            raise

    def submit(self) -> asyncio.Future[KeyOutcome | None]:
        """Whoever stops waiting for it must call `stopped_waiting`."""
        return self.client.submit(self._held())

    async def asend(self) -> KeyOutcome | None:
        try:
            return await self.submit()
        except BaseException:
            self.stopped_waiting()
            raise

    def stopped_waiting(self) -> None:
        if self._held().ending is None:
            self.client.withdraw(self._held())
        else:
            self.post()

    def finish(self) -> None:
        """Store the ending."""
        if self.ended(self.send()):
            self.send()

    async def afinish(self) -> None:
        if self.ended(await self.asend()):
            await self.asend()

    def raised(self, error: BaseException) -> None:
        """The work raised `error`. A run that has ended stays as it is."""
        if self.running:
            self.stop(error)
            self.finish()

    async def araised(self, error: BaseException) -> None:
        if self.running:
            self.stop(error)
            if isinstance(error, Exception):
                await self.afinish()
            else:
                self.post()

    def raise_mistake(self) -> None:
        if self._mistake is not None:
            raise self._mistake

    def post(self) -> None:
        """Store the ending without waiting, as a cancelled task must."""
        hold = self._held()
        assert hold.ending is not None
        self.client.housekeeper.deliver(hold)
        self.report(ENDINGS[hold.ending.state])

    # Reading the store's answer.

    def replay_or_refuse(self, answer: KeyOutcome) -> bytes:
        """For a reservation that was not granted: return the first run's result, or raise the refusal."""
        if answer is KeyOutcome.STORE_UNAVAILABLE:
            raise StoreUnavailableError
        if answer is KeyOutcome.IN_PROGRESS:
            raise InProgressError
        hold = self._held()
        record = hold.found
        assert record is not None
        if answer is KeyOutcome.OUTCOME_UNKNOWN:
            raise OutcomeUnknownError.after(Failure.decode(record.result))
        if answer is KeyOutcome.KEY_REUSED:
            raise self.reused(only_variant_differs=record.fingerprint == hold.reservation.fingerprint)
        if record.result is None:
            raise NotReplayableError
        if (result := hold.seal.open(record.result)) is None:
            log.error("The result of key %s was sealed with a secret that this process lacks.", record.id)
            raise NotReplayableError
        return result

    def reused(self, *, only_variant_differs: bool) -> KeyReusedError:
        return KeyReusedError()

    def ended(self, answer: KeyOutcome | None) -> bool:
        """Take the answer to an ending. True if there is one more command to send."""
        assert answer is not None
        self.report(answer)
        if not self._must_have_committed:
            return False
        hold = self._held()
        if answer is not KeyOutcome.EXECUTED and hold.found:
            raise TransactionError(
                f"{self.operation} recorded its result and then answered without committing it, so its "
                "outcome is unknown. Do the work, then record, then commit both at once, before the handler "
                "returns. Work that is committed before record() is not protected."
            )
        if answer is KeyOutcome.EXECUTED and self._amendment is not None:
            hold.end(State.DONE, self._amendment, was=State.DONE)
            return True
        return False

    def report(self, outcome: KeyOutcome) -> None:
        hook = self.settings.on_outcome
        if hook is None and outcome not in _WORTH_A_WARNING:
            return
        record_id = self.hold.reservation.id if self.hold else None
        if outcome in _WORTH_A_WARNING:
            log.warning("%s: key %s is %s.", self.operation, record_id, outcome.replace("_", " "))
        if hook is not None:
            seconds = time.monotonic() - self._started_at
            try:
                hook(Event(outcome, self.operation, self.key, record_id, self.attempt, seconds))
            except Exception:
                log.exception("on_outcome failed.")

    def _held(self) -> Hold:
        assert self.hold is not None
        return self.hold


active: ContextVar[Run | None] = ContextVar("askonce_run", default=None)
