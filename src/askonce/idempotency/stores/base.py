"""What a store must do. `askonce.idempotency.stores.contract` has the same as tests."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from askonce.idempotency.rules.records import Record, StoreCommand, StoreReply


class Store(ABC):
    """Holds records and a clock. It is called from several threads, and connects on first use."""

    #: Whether a handler can write its result to this store inside its own transaction.
    supports_transactions = False
    #: The most requests whose commands go in one `apply`.
    batch_size = 128

    @abstractmethod
    def apply(self, commands: Sequence[StoreCommand]) -> Sequence[StoreReply | Exception]:
        """Apply each command atomically and durably, and reply in order. Raising fails them all.

        A command may arrive twice. Reservations take effect before the updates that follow them.
        """

    def check(self) -> None:  # noqa: B027 (most stores have nothing to check)
        """At start-up, raise `UnsuitableError` if it can never work. Stay closed: a fork may follow."""

    def before_fork(self) -> None:  # noqa: B027 (a child can just leave most connections alone)
        """Let go of whatever a child must not inherit. No call is in progress, and more will follow."""

    def exists(self) -> bool:
        """False if it has never been used, and using it would create something."""
        return True

    @abstractmethod
    def scan(self) -> Iterator[tuple[Record, int]]:
        """Every record, without its result if it is done, and the store's time. In any order."""

    @abstractmethod
    def purge(self) -> bool:
        """Briefly delete expired records. True if more may be left."""

    @abstractmethod
    def close(self) -> None: ...
