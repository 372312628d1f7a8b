"""What a handler can ask of, and tell, the layer."""

from typing import Any, TypeVar
from uuid import UUID, uuid4

from askonce.idempotency import transactions
from askonce.idempotency.claim import Claim, active
from askonce.idempotency.errors import TransactionError
from askonce.idempotency.rules import digest

T = TypeVar("T")


class Attempt:
    """The run in progress. Where the key is optional and none was sent, its methods do no harm."""

    def __init__(self, claim: Claim) -> None:
        self._claim = claim

    @property
    def key(self) -> str | None:
        """The key as the caller sent it."""
        return self._claim.key

    @property
    def number(self) -> int:
        """1 at first; more if this request has failed or been abandoned before."""
        return self._claim.number or 1

    @property
    def downstream_key(self) -> str:
        """A UUID to send to another API: the same on every attempt, and different for every caller."""
        return self.derive_key("")

    def derive_key(self, step: str) -> str:
        """Like `downstream_key`, for a handler that makes several calls."""
        claim = self._claim
        seed = claim.lease.id if claim.lease else vars(claim).setdefault("seed", uuid4().hex)
        return str(UUID(digest("downstream", seed, step)[:32], version=4))

    def irreversible(self) -> None:
        """Something has happened that must not happen twice. A later failure is stored and replayed."""
        claim = self._claim
        claim.irreversible = True
        if claim.lease and claim.lease.rerun:
            claim.lease.rerun, claim.lease.renew_at = False, 0
            claim.terms.ledger.keeper.wake()

    def outcome_unknown(self) -> None:
        """Something may have happened. A failure from here on leaves the key for an operator to settle."""
        self._claim.in_doubt = True

    def record(self, connection: Any, result: T) -> T:
        """Write the result inside the open transaction of `connection`, and return it.

        `connection` is from sqlite3, psycopg, SQLAlchemy (a Session or Connection) or Django. For a route,
        `result` is the response that the handler will return.
        """
        if values := self._recording(result):
            self._recorded(transactions.record(connection, values))
        return result

    async def arecord(self, connection: Any, result: T) -> T:
        """`record` for psycopg's AsyncConnection and SQLAlchemy's AsyncSession or AsyncConnection."""
        if values := self._recording(result):
            self._recorded(await transactions.arecord(connection, values))
        return result

    def _recording(self, result: object) -> dict[str, object] | None:
        claim = self._claim
        if not claim.transactional:
            raise TransactionError(f"{claim.operation} must be declared transactional to record its result.")
        encoded = claim.encode(result)
        if claim.lease is None:
            return None
        expires_at_ms = claim.store_now_ms() + claim.terms.ttl_ms
        return {"id": claim.lease.id, "owner": claim.lease.owner, "result": encoded, "expiry": expires_at_ms}

    def _recorded(self, changed_rows: int) -> None:
        if changed_rows != 1:
            raise TransactionError(
                "This run does not hold its idempotency key, so its transaction must roll back. Either "
                "another run took the key over, the result was already recorded, or this connection does "
                "not see the store's database."
            )
        self._claim.recorded = True


def current() -> Attempt:
    """The attempt that the calling handler or function is part of."""
    claim = active.get()
    if claim is None or (claim.key is not None and not claim.number):
        raise LookupError("current() works only inside a route or function that the idempotency layer runs.")
    return Attempt(claim)
