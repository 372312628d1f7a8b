"""One request's or call's passage through the layer: reserve the key, then end in one of three ways.

ASGI, WSGI, Django and the decorator all drive a `Claim`. Each step builds a job, which `run` or `arun`
hands to the writer, so only the waiting is written twice.
"""

import logging
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from askonce.db import OverloadedError
from askonce.idempotency.errors import REFUSALS, TransactionError
from askonce.idempotency.keeper import Lease
from askonce.idempotency.leases import (
    ABANDONED_KEEP_MS,
    ENDINGS,
    Command,
    Outcome,
    Read,
    Reply,
    Reserve,
    State,
    Update,
)
from askonce.idempotency.ledger import Answer, ledger_for
from askonce.idempotency.rules import DEFAULT_TTL_SECONDS, digest
from askonce.idempotency.scopes import Scope, scope_parts
from askonce.idempotency.stores import Store

log = logging.getLogger("askonce.idempotency")

DEFAULT_MAX_RESULT_BYTES = 8 * 1024 * 1024
_RUNNING, _DONE, _RELEASED = State.RUNNING, State.DONE, State.RELEASED
_WORTH_A_WARNING = {Outcome.ABANDONED, Outcome.UNSAVED, Outcome.LEASE_LOST}


@dataclass(frozen=True, slots=True)
class Event:
    """What `on_outcome` is told, once for each protected request or call."""

    outcome: Outcome
    operation: str
    key: str | None
    id: str | None  # As `askonce keys` shows it.
    attempt: int  # 0 if nothing ran.
    seconds: float


class Terms:
    """The settings that all interfaces share."""

    def __init__(
        self,
        store: str | Store,
        *,
        lease: float = 30,
        ttl: float = DEFAULT_TTL_SECONDS,
        namespace: str = "",
        on_outcome: Callable[[Event], object] | None = None,
    ) -> None:
        for name, seconds in (("lease", lease), ("ttl", ttl)):
            if not isinstance(seconds, int | float) or not 0.1 <= seconds <= 10 * 365 * 24 * 3600:
                raise ValueError(f"{name} is a number of seconds, from 0.1 to ten years; got {seconds!r}.")
        if not isinstance(store, str | Store):
            raise TypeError(f"store is a URL, such as 'sqlite:///keys.db', or a Store; got {store!r}.")
        self.ledger = ledger_for(store)
        self.lease_ms, self.ttl_ms = round(lease * 1000), round(ttl * 1000)
        # Each `memory://` starts empty, so that tests do not meet, yet all share one pair of threads.
        self.namespace = self.ledger.new_owner() if str(store).strip().startswith("memory:") else namespace
        self.on_outcome = on_outcome

    def require_transactions(self) -> None:
        if not self.ledger.store.supports_transactions:
            raise TransactionError(
                "Transactional mode needs the application's own SQL database as the store."
            )


class Claim:
    # Defaults live on the class, so that the usual request pays only for what it sets.
    key: str | None = None
    lease: Lease | None = None
    number = 0  # Of the attempt; 0 until the key is ours.
    irreversible = False
    in_doubt = False
    recorded = False  # The handler wrote its result in its own transaction.
    _reserved_at_ms = 0
    _reserved_at = 0.0

    def __init__(self, terms: Terms, operation: str, rerun: bool, transactional: bool) -> None:
        if transactional:
            terms.require_transactions()
        self.terms = terms
        self.operation = operation
        self.rerun = rerun or transactional
        self.transactional = transactional
        self._started_at = time.monotonic()

    def encode(self, result: Any) -> bytes | None:
        """What to store for a result that the handler records itself."""
        raise NotImplementedError

    def stopped_by(self, error: BaseException) -> Command:
        """The ending for work that raised `error`."""
        raise NotImplementedError

    @contextmanager
    def ending_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if self.running:
                self.run(self.stopped_by(error))
            raise

    @asynccontextmanager
    async def aending_on_error(self) -> AsyncIterator[None]:
        try:
            yield
        except BaseException as error:
            await self.aend(error)
            raise

    async def aend(self, error: BaseException) -> None:
        if self.running and isinstance(error, Exception):
            await self.arun(self.stopped_by(error))
        elif self.running:
            self.post(self.stopped_by(error))

    @property
    def running(self) -> bool:
        return self.number > 0 and self.lease is not None and self.lease.ending is None

    def store_now_ms(self) -> int:
        return self._reserved_at_ms + round((time.monotonic() - self._reserved_at) * 1000)

    def reservation(self, kind: str, scope: Scope, fingerprint: str) -> Reserve:
        assert self.key is not None
        terms = self.terms
        record_id = digest(terms.namespace, kind, *scope_parts(scope), self.key)[:32]
        lease = self.lease = Lease(record_id, terms.ledger.new_owner(), terms.lease_ms, self.rerun)
        return Reserve(
            record_id, lease.owner, fingerprint, self.key, self.operation, 1, self.rerun, self.transactional,
            terms.lease_ms, ABANDONED_KEEP_MS, terms.ttl_ms,
        )  # fmt: skip

    def success(self, result: bytes | None) -> Command:
        if not self.recorded:
            if self.transactional:
                log.warning("%s is transactional but did not call current().record().", self.operation)
            return self._end(_DONE, result)
        # Only look. If it turns out not to be committed, the keeper sends this ending.
        return Read(self.failure(None).id)

    def failure(self, result: bytes | None) -> Update:
        if self.in_doubt:
            return self.interruption()
        return self._end(_DONE, result) if self.irreversible else self._end(_RELEASED, None)

    def interruption(self) -> Update:
        """End the lease and nothing else: nobody knows how far the work got."""
        return self._end(_RUNNING, None)

    def retraction(self) -> Update:
        """Keep the key done, but stop replaying a result that has proved to be cut off."""
        ending = self._end(_DONE, None)
        ending.was = _DONE
        return ending

    def run(self, command: Command) -> bytes | None:
        """Send a command. For a reservation, return the result to replay, if any, or raise the refusal."""
        assert self.lease is not None
        try:
            answer = self.terms.ledger.writer.call((self.lease, command))
        except OverloadedError:
            answer = self._overloaded(command)
        except BaseException:
            self._stopped_waiting(command)
            raise
        return self._answered(command, answer)

    async def arun(self, command: Command) -> bytes | None:
        assert self.lease is not None
        try:
            answer = await self.terms.ledger.ask((self.lease, command))
        except OverloadedError:
            answer = self._overloaded(command)
        except BaseException:
            self._stopped_waiting(command)
            raise
        return self._answered(command, answer)

    def post(self, ending: Command) -> None:
        """Send an ending without waiting, as a cancelled task must."""
        self._leave_to_keeper()
        self.report(ENDINGS[ending.state] if isinstance(ending, Update) else Outcome.EXECUTED)

    def report(self, outcome: Outcome) -> None:
        record_id = self.lease.id if self.lease else None
        if outcome in _WORTH_A_WARNING:
            log.warning("%s: key %s is %s.", self.operation, record_id, outcome.replace("_", " "))
        if hook := self.terms.on_outcome:
            seconds = time.monotonic() - self._started_at
            try:
                hook(Event(outcome, self.operation, self.key, record_id, self.number, seconds))
            except Exception:
                log.exception("on_outcome failed.")

    def _end(self, state: State, result: bytes | None) -> Update:
        lease = self.lease
        assert lease is not None
        keep_ms = ABANDONED_KEEP_MS if state is _RUNNING else self.terms.ttl_ms
        # The thread of a handler that was cancelled runs on, and may yet take the row.
        may_wait = not (self.recorded or (self.transactional and state is _RUNNING))
        lease.ending = Update(
            lease.id, lease.owner, _RUNNING, state, 0, keep_ms, lease.rerun, may_wait, result
        )
        return lease.ending

    def _overloaded(self, command: Command) -> Answer:
        if isinstance(command, Reserve):
            return Outcome.STORE_UNAVAILABLE, 0, Reply(False, 0)
        self._leave_to_keeper()
        return Outcome.UNSAVED, 0, Reply(False, 0)

    def _stopped_waiting(self, command: Command) -> None:
        if isinstance(command, Reserve):  # It may yet be granted, and nothing will run under it.
            release = self._end(_RELEASED, None)
            # Sent any earlier, the release could overtake the reservation. The ledger sends it once granted.
            if release.owner not in self.terms.ledger.keeper.held:
                return
        self._leave_to_keeper()

    def _leave_to_keeper(self) -> None:
        assert self.lease is not None
        assert self.lease.ending is not None
        self.terms.ledger.keeper.deliver(self.lease, self.lease.ending)

    def _answered(self, command: Command, answer: Answer) -> bytes | None:
        outcome, number, reply = answer
        if outcome is None:
            self.number, self._reserved_at_ms, self._reserved_at = number, reply.now_ms, time.monotonic()
            return None
        if isinstance(command, Reserve):
            if outcome is not Outcome.REPLAYED:
                raise REFUSALS[outcome]
            self.report(outcome)
            return reply.record.result if reply.record else None
        if isinstance(command, Read) or command.was is _RUNNING:  # A retraction's run was reported already.
            self.report(outcome)
        if isinstance(command, Read) and reply.record and outcome is not Outcome.EXECUTED:
            raise TransactionError(
                f"{self.operation} recorded its result and then answered without committing it. "
                "Commit inside the handler, before it returns."
            )
        return None


active: ContextVar[Claim | None] = ContextVar("askonce_claim", default=None)
