"""What a handler can ask of, and tell, the layer."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar
from uuid import UUID, uuid4

from askonce.idempotency.errors import IdempotencyError, TransactionError
from askonce.idempotency.rules.keys import digest
from askonce.idempotency.rules.records import ENDINGS, KeyOutcome, State, concealed, downstream_seed
from askonce.idempotency.runs import transactions
from askonce.idempotency.runs.hold import Hold
from askonce.idempotency.runs.run import Run, active

T = TypeVar("T")


class Attempt:
    """The run in progress. Where the key is optional and none was sent, its methods do no harm."""

    def __init__(self, run: Run) -> None:
        self._run = run

    @property
    def key(self) -> str | None:
        """The key as the caller sent it."""
        return self._run.key

    @property
    def number(self) -> int:
        """1 at first; more if this request has failed or been abandoned before."""
        return self._run.attempt or 1

    @property
    def downstream_key(self) -> str:
        """A UUID to send to another API: the same on every attempt, and different for every request."""
        return self.derive_key("")

    def derive_key(self, step: str) -> str:
        """Like `downstream_key`, for a handler that makes several calls."""
        run = self._run
        seed = (
            downstream_seed(run.hold.reservation) if run.hold else vars(run).setdefault("seed", uuid4().hex)
        )
        return str(UUID(digest("downstream", seed, step)[:32], version=4))

    def nothing_happened(self) -> None:
        """This run has changed nothing, and won't. If it fails, a retry may run."""
        self._run.nothing_happened, self._run.may_have_worked = True, False

    def outcome_unknown(self) -> None:
        """Something may have happened. Unless the run is safe to repeat, no failure frees the key."""
        self._run.nothing_happened, self._run.may_have_worked = False, True

    def irreversible(self) -> None:
        """Something must not happen twice. A later failure is stored and replayed.

        Under `rerun_if_abandoned` it waits until the store has withdrawn that permission.
        """
        if renewal := self._forbid_reruns():
            self._forbidden(self._run.client.call(renewal))

    async def airreversible(self) -> None:
        """`irreversible`, without blocking the event loop."""
        if renewal := self._forbid_reruns():
            self._forbidden(await self._run.client.submit(renewal))

    def record(self, connection: Any, result: T) -> T:
        """Write the result inside the open transaction of `connection`, and return it.

        `connection` is from sqlite3, psycopg, psycopg2, SQLAlchemy (a Session or Connection) or Django. For a
        route, `result` is the response that the handler will return.
        """
        with self._recording():
            encoded = self._run.encode(result)
            if values := self._values(encoded):
                self._recorded(transactions.record(connection, values), encoded)
        return result

    async def arecord(self, connection: Any, result: T) -> T:
        """`record` for asyncpg, aiosqlite, and the asynchronous connections of psycopg and SQLAlchemy."""
        with self._recording():
            encoded = self._run.encode(result)
            if values := self._values(encoded):
                self._recorded(await transactions.arecord(connection, values), encoded)
        return result

    def _forbid_reruns(self) -> Hold | None:
        """The renewal to wait for, if there is one."""
        run, hold = self._run, self._run.hold
        run.irreversible = True
        if hold is None or not run.may_rerun:
            return None
        if hold.ending is not None:  # The caller is a thread or a task that has outlived its run.
            if hold.ending.state is not State.DONE and run.recorded is None:
                self._forbidden(ENDINGS[hold.ending.state])
            return None
        hold.reservation.rerun, hold.renew_at = False, 0
        if not run.transactional:
            return Hold(hold.reservation, hold.renewal(may_wait=True), hold.seal)
        run.client.housekeeper.wake()  # Waiting could be for a lock that the handler itself holds.
        return None

    def _forbidden(self, answer: KeyOutcome | None) -> None:
        if answer is not None:
            self._run.doubt()
            raise IdempotencyError(
                f"irreversible() was not stored ({answer.replace('_', ' ')}), so {self._run.operation} "
                "may run again and must not go on."
            )
        self._run.may_rerun = False

    @contextmanager
    def _recording(self) -> Iterator[None]:
        """A handler that misuses `record` may have committed its work without it, and must not run again."""
        run = self._run
        if not run.transactional:
            raise TransactionError(f"{run.operation} must be declared transactional to record its result.")
        try:
            yield
        except Exception as error:
            if transactions.lacks_the_table(error):
                run.doubt()
                raise TransactionError("record() needs a connection to the store's own database.") from error
            if isinstance(error, TransactionError | TypeError | ValueError):  # The rest are the database's.
                run.doubt()
            raise

    def _values(self, encoded: bytes | None) -> dict[str, object] | None:
        if (hold := self._run.hold) is None:
            return None
        asked = hold.reservation
        key, operation = concealed(asked.key, asked.operation)
        return {
            "key": key,
            "operation": operation,
            "result": hold.seal.close(encoded),
            "expiry": hold.store_now_ms() + asked.ttl_ms,
            "id": asked.id,
            "owner": asked.owner,
        }

    def _recorded(self, changed_rows: int, encoded: bytes | None) -> None:
        if changed_rows != 1:
            raise TransactionError(
                "This run does not hold its idempotency key, so its transaction must roll back. Either "
                "another run took the key over, the result was already recorded, or this connection does "
                "not see the store's database."
            )
        self._run.recorded = [encoded]


def current() -> Attempt:
    """The attempt that the calling handler or function is part of."""
    run = active.get()
    if run is None or (run.key is not None and not run.attempt):
        raise LookupError(
            "current() works only inside a route or function that the idempotency layer runs. A thread that "
            "you start, or run_in_executor(), does not inherit it: call current() first and pass the attempt "
            "to the thread, or use asyncio.to_thread()."
        )
    return Attempt(run)
