"""What differs between the engines. Queries are written once, against this interface, with `?` for values."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from operator import length_hint
from string import Template
from typing import Any, ClassVar, TypeVar

from askonce.db.clock import ClockGuard
from askonce.db.errors import TooMuchError

T = TypeVar("T")
Row = tuple[Any, ...]
#: The result of a statement that has been sent. Calling it waits for everything sent so far.
Later = Callable[[], T]


class Columns:
    """The names and types (`str`, `int` or `bytes`) of the rows given to `Connection.execute_batch`."""

    def __init__(self, **types: type) -> None:
        self.types = types
        self.names = ", ".join(types)


_WANTED = Columns(wanted=str)


class Connection(ABC):
    """One connection, used by one thread. Every driver error leaves it as a `DatabaseError`.

    It may lead through a pooler, so execute nothing that outlives a transaction, such as SET.
    """

    engine: ClassVar[str]
    #: Ends a SELECT whose rows the transaction will change.
    for_update: ClassVar[str]
    #: The same, for a queue that several processes take work from.
    skip_locked: ClassVar[str]
    #: For schema scripts: the types `$key` (text that sorts by bytes), `$int` and `$blob`, and `$strict`,
    #: which ends a CREATE TABLE with the engine's options. `$narrow` does so for a table of short rows,
    #: which SQLite then keeps in its primary key alone.
    schema_words: ClassVar[Mapping[str, str]]

    #: Added to the database's clock, so that tests can jump in time.
    clock_offset_ms = 0
    clock_guard: ClockGuard | None = None
    #: While it is set, about how many more bytes may be read before `TooMuchError` is raised.
    allowance: int | None = None

    @abstractmethod
    def execute(self, sql: str, *values: object) -> list[Row]:
        """Run one statement and return its rows, if it has any."""

    def send(self, sql: str, *values: object) -> Later[list[Row]]:
        """`execute` without waiting, so that several statements share a round trip.

        Statements run in the order given. If one fails, whatever waits next raises its error.
        """
        found = self.execute(sql, *values)
        return lambda: found

    @abstractmethod
    def execute_batch(
        self, sql: str, columns: Columns, rows: Sequence[Sequence[object]], *values: object
    ) -> list[Row]:
        """Run one statement that reads `rows` as a table named `batch`. With no rows, do nothing.

        Join with `batch CROSS JOIN t WHERE …`, which makes SQLite look each row up in `t`'s index, and
        put `WHERE true` before `ON CONFLICT`, which its parser needs.
        """

    def send_batch(
        self, sql: str, columns: Columns, rows: Sequence[Sequence[object]], *values: object
    ) -> Later[list[Row]]:
        """`execute_batch` without waiting, as `send` is."""
        found = self.execute_batch(sql, columns, rows, *values)
        return lambda: found

    def execute_wanted(self, sql: str, wanted: Iterable[str], *values: object) -> list[Row]:
        """`execute_batch` for ids or names, which `batch` has in its one column, `wanted`."""
        return self.send_wanted(sql, wanted, *values)()

    def send_wanted(self, sql: str, wanted: Iterable[str], *values: object) -> Later[list[Row]]:
        return self.send_batch(sql, _WANTED, [(one,) for one in wanted], *values)

    @abstractmethod
    def flush(self) -> None:
        """Wait for everything that has been sent."""

    def execute_script(self, script: str) -> None:
        """Run schema statements inside the current transaction."""
        self._execute_script(Template(script).substitute(self.schema_words))

    def table_names(self) -> list[str]:
        """Every table that this connection sees, whoever made it."""
        if self.engine == "sqlite":
            sql = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT GLOB 'sqlite_*'"
        else:
            sql = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
        return sorted(name for (name,) in self.execute(sql))

    def now_ms(self) -> int:
        """The clock that every process on this database shares. Read it after taking locks."""
        return self.send_for_now_ms()()

    def send_for_now_ms(self) -> Later[int]:
        clock = self._send_for_clock()

        def read() -> int:
            now_ms = clock()
            if self.clock_guard:
                self.clock_guard.believe(now_ms)
            return now_ms + self.clock_offset_ms

        return read

    @abstractmethod
    def lock(self, names: Iterable[str]) -> None:
        """Hold these names until the transaction ends. The names of one call are taken in one order.

        Later statements run under the locks, though this may return before they are granted. A further
        call can deadlock with another transaction, and one of the two then fails.
        """

    @abstractmethod
    def notify(self, topics: Sequence[str]) -> None:
        """When the transaction commits, tell every listener. A topic is a short word without spaces."""

    @abstractmethod
    def listen(self) -> Iterator[list[str]]:
        """Yield the topics committed from now on: an empty list once listening, and often while idle."""

    @abstractmethod
    def begin(self, *, lasting: bool = False) -> None:
        """Start a transaction. End it by executing COMMIT or ROLLBACK.

        A `lasting` one has no time limit and may read whole tables. On a reading connection it sees a
        single moment, and holds nobody up.
        """

    @abstractmethod
    def close(self) -> None: ...

    def _counted(self, rows: list[Row]) -> list[Row]:
        if self.allowance is not None and rows:
            self.allowance -= sum(map(length_hint, chain.from_iterable(rows)))
            if self.allowance < 0:
                self.allowance = None
                raise TooMuchError
        return rows

    @abstractmethod
    def _execute_script(self, script: str) -> None: ...

    @abstractmethod
    def _send_for_clock(self) -> Later[int]: ...
