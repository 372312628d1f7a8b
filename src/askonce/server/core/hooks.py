"""What a feature tells the core. `askonce.server.feature` adds what it tells HTTP and the outbox."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from askonce.db import Connection
from askonce.server.core.callers import Person
from askonce.server.core.commit import Commit, RecordType
from askonce.server.core.vault import Vault


class Reaction(NamedTuple):
    """`react` gets the changes to records of this type once they are saved, and may add to their commit."""

    record_type: RecordType[Any, Any]
    react: Callable[[Commit, Sequence[Any]], None]


class Guard(NamedTuple):
    """`check` gets a change that a caller asks for, before it is staged, and may refuse it."""

    record_type: RecordType[Any, Any]
    check: Callable[[Commit, Any], None]


class Dependents(NamedTuple):
    """The rows of `table` belong to the record whose id is in `column`, and are deleted with it."""

    table: str
    column: str
    primary_key: str
    #: An SQL condition. A record is kept for as long as one of its rows meets it.
    keep_while: str | None = None


class Gauge(NamedTuple):
    """A metric that counts `rows`: a table, and a condition that one index answers."""

    name: str
    meaning: str
    rows: str


@dataclass(frozen=True, kw_only=True)
class Hooks:
    #: Runs whenever the database is opened, in the transaction that migrates it.
    prepare: Callable[[Connection, Vault], None] | None = None
    record_types: Sequence[RecordType[Any, Any]] = ()
    guards: Sequence[Guard] = ()
    reactions: Sequence[Reaction] = ()
    #: Each is given the time and a limit, deletes up to that many expired rows, and says how many.
    purges: Sequence[Callable[[Connection, int, int], int]] = ()
    dependents: Sequence[Dependents] = ()
    gauges: Sequence[Gauge] = ()
    #: Runs in the commit that has changed a person's names, role, groups or standing.
    after_person_changes: Callable[[Commit], None] | None = None
    #: Runs in the commit that has told a person something, given their id and the notice's.
    after_notice: Callable[[Commit, str, str], None] | None = None
    #: Given everyone as a change would leave them, it says what an admin should know first.
    before_person_changes: Callable[[Connection, Sequence[Person]], list[str]] | None = None
