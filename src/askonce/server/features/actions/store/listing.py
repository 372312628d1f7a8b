"""Finding Actions, newest first. Every list goes through `Filter`, which hides what a caller may not see."""

import re
from collections.abc import Sequence
from heapq import nlargest
from typing import get_args

from askonce.db import Connection
from askonce.protocol.fields import Environment, Status
from askonce.protocol.requests import ActionQuery
from askonce.server.core import directory
from askonce.server.core.callers import Caller, Person, PersonCaller, Source, SourceCaller
from askonce.server.core.lookups import Lookups
from askonce.server.core.search import searchable
from askonce.server.core.usage import account_of
from askonce.server.features.actions.rules.reviewers import FROM_SEEING, Bar, Bars, names_of
from askonce.server.features.actions.rules.state import dedupe_name
from askonce.server.features.actions.store import pending

#: And not by a rule or a grant.
DECIDED_BY_PEOPLE = "decided_after_ms IS NOT NULL"
_ACTION_ID = re.compile("act_[0-9a-f]+")
_ALL = 2**31
#: A condition, and its values.
_Term = tuple[str, Sequence[object]]
# 1 or 0, or null if the list is empty.
_IS_LISTED = """
    SELECT max(CASE WHEN name IN ({}) THEN 1 ELSE 0 END) FROM action_people
    WHERE action_id = actions.id AND list = ?
"""


class Filter:
    """A WHERE clause over `actions`. The SQL is the program's own; callers' text only ever goes in values."""

    def __init__(
        self, lookups: Lookups, caller: Caller, environment: Environment, source_id: str | None = None
    ) -> None:
        self._lookups = lookups
        if isinstance(caller, SourceCaller):
            environment, source_id = caller.environment, caller.source.id
        self._environment, self._source_id = environment, source_id
        #: Every index for lists is ordered by id within one status, so each of these is searched apart.
        self.statuses: tuple[Status, ...] = get_args(Status)
        self._has_own_index = False
        self._is_by_closing = False
        self._scope: tuple[str, list[object]] = ("environment = ?", [environment])
        if source_id:
            self._scope = ("environment = ? AND source_id = ?", [environment, source_id])
        self._conditions: list[_Term] = []
        self._query = ActionQuery()
        #: If set, the search goes through these parts of `pending`, and not through an index of `actions`.
        self._ranges: list[_Term] | None = None
        self._select = "SELECT action_id"
        if isinstance(caller, PersonCaller) and not caller.person.sees_everything:
            self.past(FROM_SEEING, caller.person)
        # It costs a look-up for each row and seldom rules one out, so it is checked last.
        self._visibility, self._conditions = self._conditions, []

    def add(self, condition: str, *values: object) -> None:
        self._conditions.append((condition, values))

    def past(self, bars: Bars, person: Person) -> None:
        """Only the Actions on which these bars leave this person a seat."""
        self.leave_out(bars.personal, person)
        seats = [self._clear_of(bars.of_seat, person)]
        seats += [self._clear_of((*bars.personal, *bars.of_seat), away) for away in person.stands_in_for]
        either = " OR ".join(f"({condition})" for condition, _ in seats)
        self.add(f"({either})", *(value for _, values in seats for value in values))

    def leave_out(self, bars: Sequence[Bar], person: Person) -> None:
        """Leave out the Actions on which any of these bars stops this person."""
        condition, values = self._clear_of(bars, person)
        self.add(condition, *values)

    def _clear_of(self, bars: Sequence[Bar], person: Person) -> tuple[str, list[str]]:
        stops = [stop for bar in bars if (stop := self._stop(bar, person))]
        condition = " AND ".join(f"NOT ({stop})" for stop, _ in stops) or "true"
        return condition, [value for _, values in stops for value in values]

    def _stop(self, bar: Bar, person: Person) -> tuple[str, list[str]] | None:
        """Where the bar stops this person, or `None` if nowhere."""
        if bar.person and not bar.person(person):
            return None
        terms, values = ["true"], []
        if applies := bar.policy:
            sources = self._lookups.once(directory.sources)
            exempt = [source.id for source in sources if not applies(person, source.policy)]
            if len(exempt) == len(sources):
                return None
            if exempt:
                terms.append(f"source_id NOT IN ({_marks(exempt)})")
                values += exempt
        if bar.without:
            terms.append("NOT EXISTS (SELECT 1 FROM action_people WHERE action_id = actions.id AND list = ?)")
            values.append(bar.without)
        names = names_of(person)
        for which, is_on_it in ((bar.among, 1), (bar.outside, 0)):
            if which:
                terms.append(f"coalesce(({_IS_LISTED.format(_marks(names))}), -1) = {is_on_it}")
                values += [*names, which]
        return " AND ".join(terms), values

    def open_among(self, source_ids: Sequence[str]) -> None:
        """Only the open Actions of these Sources. It reads them all, and no others."""
        accounts = [account_of(source_id, self._environment) for source_id in source_ids]
        self._ranges = [(f"account IN ({_marks(accounts)})", accounts)] if accounts else []
        self._select = "SELECT DISTINCT action_id"  # Only here, since PostgreSQL may then not stop early.

    def addressed_to(self, person: Person, source: Source) -> None:
        """Only the open Actions of this Source that may be this person's to decide. It reads no others."""
        account = account_of(source.id, self._environment)
        names = pending.addressees(self._lookups.db, account, person, source.policy)
        self._ranges = [("account = ? AND addressee = ?", (account, name)) for name in names]

    def closed(self, before: tuple[int, str] | None = None) -> None:
        """Only closed Actions, the last to close first. `before` is a closing time and an id."""
        self._is_by_closing = True
        self.add("closed_at_ms IS NOT NULL")
        if before:
            self.add("(closed_at_ms, id) < (?, ?)", *before)

    def narrow(self, db: Connection, query: ActionQuery) -> None:
        self._query = query
        if query.status:
            self.statuses = (query.status,)
        if query.priority:
            self.add("priority = ?", query.priority)
            if query.priority != "normal":
                self.add("priority <> 'normal'")  # Spelled out, to match the partial index.
        if query.execution:
            self.add("execution_state = ?", query.execution)
            self._has_own_index = True
        if query.dedupe_key:
            source_ids = (
                [self._source_id] if self._source_id else [source.id for source in directory.sources(db)]
            )
            names = [dedupe_name(source_id, self._environment, query.dedupe_key) for source_id in source_ids]
            self._scope = (f"dedupe_name IN ({_marks(names)})", [*names])  # A name includes its scope.
            self._has_own_index = True
        for word in searchable(query.search).split()[:8]:
            in_text, pattern = "search_text LIKE ? ESCAPE '!'", "%" + re.sub(r"[!%_]", r"!\g<0>", word) + "%"
            if named := _ACTION_ID.search(word):  # An id, the start of one, or a link that holds one.
                self.add(f"({in_text} OR id >= ? AND id < ?)", pattern, named[0], named[0] + "g")
            else:
                self.add(in_text, pattern)
        if query.cursor:
            self.add("id < ?", query.cursor)

    def ids(self, db: Connection, limit: int = _ALL) -> list[str]:
        """The query stays within an index."""
        if self._ranges is not None:
            return nlargest(limit, self._pending_ids(db, f"ORDER BY action_id DESC LIMIT {limit:d}"))
        newest, values = self._newest_ids(limit)
        return [action_id for (action_id,) in db.execute(newest, *values)]

    def count(self, db: Connection, at_most: int) -> int:
        if self._ranges is not None:
            return min(at_most, len(self._pending_ids(db, f"LIMIT {at_most:d}")))
        newest, values = self._newest_ids(at_most)
        return int(db.execute(f"SELECT count(*) FROM ({newest}) AS found", *values)[0][0])

    def _pending_ids(self, db: Connection, ending: str) -> set[str]:
        narrowed = {"urgency = ?": self._query.priority, "action_id < ?": self._query.cursor}
        given = [(condition, [value]) for condition, value in narrowed.items() if value]
        found: set[str] = set()
        for one in self._ranges or ():
            where, values = _all_of([one, *given, *self._conditions, *self._visibility])
            sql = f"{self._select} FROM pending CROSS JOIN actions WHERE id = action_id AND {where}"
            found.update(action_id for (action_id,) in db.execute(f"{sql} {ending}", *values))
        return found

    def _newest_ids(self, limit: int) -> tuple[str, list[object]]:
        by_status = [f"status = '{status}'" for status in self.statuses]
        if self._has_own_index or self._is_by_closing:
            # In a form that no index fits, so that the narrower one is used.
            by_status = [f"status || '' IN ({', '.join(map(repr, self.statuses))})"]
        where, values = _all_of([self._scope, *self._conditions, *self._visibility])
        if self._is_by_closing:
            latest_first = f"ORDER BY closed_at_ms DESC, id DESC LIMIT {limit:d}"
            return f"SELECT id FROM actions WHERE {by_status[0]} AND {where} {latest_first}", values
        newest_first = f"ORDER BY id DESC LIMIT {limit:d}"
        parts = (
            f"SELECT id FROM (SELECT id FROM actions WHERE {status} AND {where} {newest_first}) AS part"
            for status in by_status
        )
        return f"{' UNION ALL '.join(parts)} {newest_first}", values * len(by_status)


def _all_of(terms: Sequence[_Term]) -> tuple[str, list[object]]:
    return " AND ".join(condition for condition, _ in terms), [one for _, values in terms for one in values]


def _marks(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values)) or "NULL"
