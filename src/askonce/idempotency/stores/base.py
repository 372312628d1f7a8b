"""What a store must do. `askonce.idempotency.stores.contract` has the same as tests."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from askonce.idempotency.leases import Command, Record, Reply


class Store(ABC):
    """Holds records and a clock. It is called from several threads, and connects on first use."""

    #: Whether a handler can write its result to this store inside its own transaction.
    supports_transactions = False
    #: The most requests whose commands go in one `apply`.
    batch_size = 128

    @abstractmethod
    def apply(self, commands: Sequence[Command]) -> Sequence[Reply | Exception]:
        """Apply each command atomically and durably, and reply in order. Raising fails them all.

        A command may arrive twice. Reservations take effect before the updates that follow them.
        """

    async def apply_at_once(self, command: Command) -> Reply | None:
        """A short cut for a lone command, if the store has one that leaves the event loop free.

        None means that the command may or may not have been applied, and must go through `apply`.
        """
        return None

    @abstractmethod
    def scan(self) -> Iterator[tuple[Record, int]]:
        """Every record, without its result, and the store's time. In any order."""

    @abstractmethod
    def purge(self) -> bool:
        """Briefly delete expired records. True if more may be left."""

    @abstractmethod
    def close(self) -> None: ...
